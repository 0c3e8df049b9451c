//! The store's files: locks them, and notices when someone else deletes or changes one.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::{DirEntryExt, FileExt, MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use super::{fault::Fault, marker::Marker};
use crate::store::host::open_private;

const MARKER: &str = "marker";
const DATABASE: &str = "locks.db";
const WRITE_AHEAD: &str = "locks.db-wal";
/// All that SQLite can leave.
const LOG_FILES: [&str; 4] = [DATABASE, WRITE_AHEAD, "locks.db-journal", "locks.db-shm"];
/// Two changes that are this far apart get different times on any file system.
const COARSEST_TIME: Duration = Duration::from_secs(2);

pub struct Folder {
    path: PathBuf,
    directory: File,
    marker: File,
    /// The files in use, as this process left them.
    watched: Vec<(PathBuf, Look)>,
    /// Writes have been made since those looks.
    looks_are_old: bool,
    /// The inodes of those files, as the folder lists them.
    listed: Vec<u64>,
    /// A look at the folder itself that stands for that list, as any change of a name would show in it.
    as_listed: Option<Look>,
}

#[derive(PartialEq)]
struct Look {
    /// The device and the inode.
    file: (u64, u64),
    length: u64,
    modified: SystemTime,
}

impl Folder {
    /// Locks the folder and reads its marker. One with no trace of a log gets its first marker.
    pub fn open(path: &Path) -> Result<(Self, Marker), Fault> {
        let directory = lock_directory(path)?;
        let has_log = LOG_FILES.iter().any(|name| path.join(name).exists());
        if has_log && is_missing_or_empty(&path.join(MARKER)) {
            return Err(Fault::Damaged("its marker is missing or empty".into()));
        }
        let folder = Self::lock_marker(path, directory)?;
        if is_missing_or_empty(&path.join(MARKER)) {
            // On disk before the log is begun, so no crash leaves a log without a marker.
            folder.mark(&Marker {
                synced_row: 0,
                store_id: None,
            })?;
            folder.sync()?;
        }
        let marker = folder.read_marker()?;
        // SQLite would make a new database, and delete the write-ahead file of the old one.
        if marker.synced_row > 0 && is_missing_or_empty(&path.join(DATABASE)) {
            return Err(Fault::Damaged(format!("{DATABASE} is missing or empty")));
        }
        Ok((folder, marker))
    }

    /// Moves to the folder that now has this one's path, and empties that for a new log.
    ///
    /// `ahead` is a marker that no log has reached. So both a crash from here on, and the old files
    /// if they were only moved, give a store that is refused rather than one that lacks leases.
    pub fn start_over(&mut self, store_id: u64, ahead: &Marker) -> Result<(), Fault> {
        // They may still be the same files, which can be locked only once.
        self.directory.unlock()?;
        self.marker.unlock()?;
        let new = match lock_directory(&self.path).and_then(|it| Self::lock_marker(&self.path, it))
        {
            Err(Fault::InUse) => return Err(Fault::TakenOver),
            other => other?,
        };
        match new.read_marker() {
            Ok(found) if found.contradicts(store_id) => return Err(Fault::TakenOver),
            Err(Fault::Version(_)) => return Err(Fault::TakenOver),
            _ => {}
        }
        new.mark(ahead)?;
        new.marker.set_len(ahead.to_string().len() as u64)?;
        new.sync()?;
        // The old disk may be gone, which is no reason to give up the new one.
        std::mem::replace(self, new).mark(ahead).ok();
        for name in LOG_FILES {
            match fs::remove_file(self.path.join(name)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
                _ => {}
            }
        }
        Ok(())
    }

    /// The path of the database, which exists from now on.
    pub fn database(&self) -> io::Result<PathBuf> {
        let path = self.path.join(DATABASE);
        // SQLite gives its other files the permissions of this one.
        open_private(&path)?;
        Ok(path)
    }

    pub fn mark(&self, marker: &Marker) -> io::Result<()> {
        self.marker.write_all_at(marker.to_string().as_bytes(), 0)
    }

    /// Makes the marker, and the names of all the files, outlast a power cut.
    pub fn sync(&self) -> io::Result<()> {
        self.marker.sync_all()?;
        self.directory.sync_all()
    }

    /// Takes note of the files, once SQLite has opened its own.
    pub fn watch(&mut self) -> io::Result<()> {
        self.watched = vec![(self.path.join(MARKER), Look::of(&self.marker.metadata()?)?)];
        for path in [DATABASE, WRITE_AHEAD].map(|name| self.path.join(name)) {
            let look = Look::at(&path)?;
            self.watched.push((path, look));
        }
        (self.listed, self.as_listed) = (self.list()?, None);
        Ok(())
    }

    /// After a write: whether it went to the files that the next start will find.
    pub fn took_the_write(&mut self) -> bool {
        self.looks_are_old = false;
        self.watched.iter_mut().all(|(path, last)| {
            let same_file = Look::at(path).ok().filter(|look| look.file == last.file);
            same_file.map(|look| *last = look).is_some()
        })
    }

    /// The same, with no look at the files. Once their times have been read, Linux has to store new
    /// ones with the next write, which makes a sync a third slower.
    pub fn took_one_of_many_writes(&mut self) -> bool {
        self.looks_are_old = true;
        let look = Look::at(&self.path).ok();
        if look.is_some() && look == self.as_listed {
            return true;
        }
        let is_settled = |look: &Look| look.modified + COARSEST_TIME < SystemTime::now();
        let look = look.filter(is_settled);
        let is_as_listed = self.list().is_ok_and(|listed| listed == self.listed);
        self.as_listed = look.filter(|_| is_as_listed);
        is_as_listed
    }

    /// Between writes: whether nobody has touched the files, even by copying over them.
    pub fn is_as_left(&mut self) -> bool {
        if self.looks_are_old {
            return self.took_the_write();
        }
        self.watched
            .iter()
            .all(|(path, last)| Look::at(path).is_ok_and(|look| look == *last))
    }

    fn list(&self) -> io::Result<Vec<u64>> {
        let mut inodes = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if [MARKER, DATABASE, WRITE_AHEAD]
                .iter()
                .any(|name| entry.file_name() == *name)
            {
                inodes.push(entry.ino());
            }
        }
        inodes.sort_unstable();
        Ok(inodes)
    }

    /// Version 1 locks only the marker, so this lock keeps an older latchd out.
    fn lock_marker(path: &Path, directory: File) -> Result<Self, Fault> {
        let marker = open_private(&path.join(MARKER))?;
        marker.try_lock()?;
        Ok(Self {
            path: path.into(),
            directory,
            marker,
            watched: Vec::new(),
            looks_are_old: false,
            listed: Vec::new(),
            as_listed: None,
        })
    }

    fn read_marker(&self) -> Result<Marker, Fault> {
        String::from_utf8_lossy(&fs::read(self.path.join(MARKER))?).parse()
    }
}

impl Look {
    fn at(path: &Path) -> io::Result<Self> {
        Self::of(&path.metadata()?)
    }

    fn of(metadata: &fs::Metadata) -> io::Result<Self> {
        Ok(Self {
            file: (metadata.dev(), metadata.ino()),
            length: metadata.len(),
            modified: metadata.modified()?,
        })
    }
}

/// This lock holds when the folder is emptied, and across containers that share it as a volume.
fn lock_directory(path: &Path) -> Result<File, Fault> {
    let directory = File::open(path)?;
    match directory.try_lock() {
        Err(TryLockError::WouldBlock) => Err(Fault::InUse),
        // Some file systems lock only plain files. The marker is one.
        _ => Ok(directory),
    }
}

fn is_missing_or_empty(path: &Path) -> bool {
    !path.metadata().is_ok_and(|file| file.len() > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loss_of_a_file_shows_during_many_writes_however_old_the_folder_is() {
        for age in [Duration::ZERO, 2 * COARSEST_TIME] {
            let place = tempfile::tempdir().unwrap();
            let (mut folder, _) = Folder::open(place.path()).ok().unwrap();
            for name in [DATABASE, WRITE_AHEAD] {
                File::create(place.path().join(name)).unwrap();
            }
            let changed = SystemTime::now() - age;
            folder.directory.set_modified(changed).unwrap();
            folder.watch().unwrap();
            assert!(folder.took_one_of_many_writes() && folder.took_one_of_many_writes());
            fs::remove_file(place.path().join(WRITE_AHEAD)).unwrap();
            if age.is_zero() {
                // As on a file system whose clock has not ticked since.
                folder.directory.set_modified(changed).unwrap();
            }
            assert!(!folder.took_one_of_many_writes() && !folder.took_one_of_many_writes());
        }
    }
}
