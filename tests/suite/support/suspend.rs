//! A suspend of the machine, as one process and its children see it.

use std::{fs::File, process::Command, time::Duration};

use tempfile::TempDir;

use super::{project, run};

pub struct Suspend(TempDir);

impl Suspend {
    pub async fn install(command: &mut Command) -> Self {
        let folder = TempDir::new().unwrap();
        let library = folder.path().join("suspend.so");
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-o"]).arg(&library);
        run(compiler.arg(project("tests/scripts/suspend.c")))
            .await
            .ok();
        command.env("LD_PRELOAD", library);
        command.env("SUSPEND_FILE", folder.path().join("seconds"));
        Self(folder)
    }

    pub fn wake_after(&self, time: Duration) {
        let file = File::options()
            .create(true)
            .append(true)
            .open(self.0.path().join("seconds"))
            .unwrap();
        file.set_len(time.as_secs()).unwrap();
    }
}
