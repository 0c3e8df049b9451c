//! A real PgBouncer, which lends its sessions for one transaction at a time.

use std::{fs, path::Path};

use tempfile::TempDir;

use super::{
    Process, free_port,
    postgres::{PASSWORD, Postgres, unprivileged},
};

pub struct PgBouncer {
    _process: Process,
    pub port: u16,
    _folder: TempDir,
}

impl PgBouncer {
    /// It takes its sessions in turn, so that none is used twice in a row by luck.
    pub async fn before(postgres: &Postgres) -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let config = format!(
            "[databases]\nlocks = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n\
             pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\nserver_login_retry = 1\n",
            postgres.port
        );
        fs::write(folder.path().join("pgbouncer.ini"), config).unwrap();
        fs::write(
            folder.path().join("users"),
            format!("\"app\" \"{PASSWORD}\"\n"),
        )
        .unwrap();
        // Debian leaves it off the PATH of users other than root.
        let debians = Some("/usr/sbin/pgbouncer").filter(|path| Path::new(path).exists());
        let mut command = unprivileged(debians.unwrap_or("pgbouncer"), folder.path());
        let process = Process::spawn(command.arg("pgbouncer.ini"));
        process.says("process up").await;
        Self {
            _process: process,
            port,
            _folder: folder,
        }
    }

    pub fn url(&self) -> String {
        Postgres::url_at(&[self.port])
    }
}
