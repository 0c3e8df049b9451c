//! A file of the system that only one process sees replaced, through a mount namespace.

use std::{path::Path, process::Command};

use super::binary;

/// The binary, for which `file` stands at `place`. It sees later writes to the file.
pub fn with_file_at(file: &Path, place: &str) -> Command {
    let script = r#"mount --bind "$1" "$2" && shift 2 && exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script, "sh"]);
    command.arg(file).arg(place).arg(binary());
    command
}
