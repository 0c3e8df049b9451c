//! A real nginx on loopback.

use std::{env, fs, process::Command};

use tempfile::TempDir;
use tokio::net::TcpStream;

use super::{Process, free_port, until};

pub struct Nginx {
    pub origin: String,
    _process: Process,
    _folder: TempDir,
}

impl Nginx {
    /// `server` is given the port to listen on, and returns what goes in the `http` block.
    pub async fn start(server: impl FnOnce(u16) -> String) -> Self {
        let port = free_port();
        let server = server(port);
        let temporary_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|module| format!("{module}_temp_path {module};"))
            .concat();
        let configuration = format!(
            "daemon off; master_process off; pid pid; events {{}}
            http {{ access_log off; {temporary_paths} {server} }}"
        );
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("nginx.conf"), configuration).unwrap();

        let mut nginx = Command::new("nginx");
        nginx.env("PATH", env::var("PATH").unwrap() + ":/usr/sbin");
        nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]);
        let process = Process::spawn(nginx.arg(folder.path()));
        until(async || TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
        Self {
            origin: format!("http://127.0.0.1:{port}"),
            _process: process,
            _folder: folder,
        }
    }
}
