//! A claim on a folder's path. Unlike a lock on a file, it holds when the folder is deleted.

use std::{
    fs, io,
    os::unix::{fs::DirBuilderExt, net::UnixDatagram},
    path::{Path, PathBuf},
};

use super::fault::Fault;

pub struct Claim {
    /// As the operator gave it, and so where the next start will look.
    given: PathBuf,
    /// Where its symbolic links led.
    real: PathBuf,
    _names: [Option<UnixDatagram>; 2],
}

impl Claim {
    /// Claims `folder`, and makes it if need be.
    pub fn stake(folder: &Path) -> Result<Self, Fault> {
        let given: PathBuf = std::path::absolute(folder)?.components().collect();
        let given_name = reserve(&given)?;
        make_private(&given)?;
        let real = given.canonicalize()?;
        let real_name = if real == given { None } else { reserve(&real)? };
        Ok(Self {
            given,
            real,
            _names: [given_name, real_name],
        })
    }

    pub fn path(&self) -> &Path {
        &self.given
    }

    /// Makes the folder again, even behind a link that now leads nowhere.
    pub fn remake_folder(&self) -> io::Result<()> {
        make_private(&self.given).or_else(|_| make_private(&self.real))
    }
}

fn make_private(folder: &Path) -> io::Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
}

/// Binds an abstract socket, which has no file to delete and ends with the process.
#[cfg(target_os = "linux")]
fn reserve(path: &Path) -> Result<Option<UnixDatagram>, Fault> {
    use std::os::{
        linux::net::SocketAddrExt,
        unix::{fs::MetadataExt, net::SocketAddr},
    };

    use aws_lc_rs::digest::{SHA256, digest};

    // Containers can share a network, and so these names, while each has a `/data` of its own.
    let root = fs::metadata("/")?;
    let place = format!("{} {} {}", root.dev(), root.ino(), path.display());
    let name = format!("latchd:{}", hex::encode(digest(&SHA256, place.as_bytes())));
    match UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?) {
        Ok(socket) => Ok(Some(socket)),
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(Fault::InUse),
        Err(error) => Err(error.into()),
    }
}

/// Only Linux has abstract sockets.
#[cfg(not(target_os = "linux"))]
fn reserve(_: &Path) -> Result<Option<UnixDatagram>, Fault> {
    Ok(None)
}
