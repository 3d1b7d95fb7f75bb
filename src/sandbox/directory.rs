//! The folder that holds one sandbox's state and logs.

use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File, Permissions, TryLockError};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Marks a folder as safe to wipe, and is locked while a sandbox runs in it.
const MARKER: &str = ".lifeboat-sandbox";

pub struct Directory {
    path: PathBuf,
    lock: File,
}

impl Directory {
    /// Locks and empties the folder, and closes it to other users.
    pub fn claim(path: &Path) -> Result<Self> {
        fs::create_dir_all(path).with_context(|| format!("creating {}", path.display()))?;
        let path = path.canonicalize()?;
        let marker = path.join(MARKER);
        ensure!(
            fs::read_dir(&path)?.next().is_none() || marker.exists(),
            "{} holds files that are not a sandbox's; choose a new or empty folder",
            path.display()
        );
        fs::set_permissions(&path, Permissions::from_mode(0o700))
            .with_context(|| format!("making {} private", path.display()))?;
        let lock = File::options().create(true).append(true).open(&marker)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("a sandbox is already running in {}", path.display()),
            locked => locked?,
        }
        for entry in fs::read_dir(&path)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                fs::remove_dir_all(entry.path())?;
            } else if entry.path() != marker {
                fs::remove_file(entry.path())?;
            }
        }
        for folder in ["bin", "logs", "secrets"] {
            fs::create_dir(path.join(folder))?;
        }
        Ok(Self { path, lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes a file that only its owner can read.
    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.path.join(name);
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        file.and_then(|mut file| file.write_all(text.as_bytes())).with_context(|| format!("writing {name}"))?;
        Ok(path)
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // Only the logs are of use afterwards, and etcd's files take over 100 MiB.
        let _ = fs::remove_dir_all(self.path.join("etcd"));
        // Closing is not enough while another thread's child, between fork and exec, shares the descriptor.
        let _ = self.lock.unlock();
    }
}
