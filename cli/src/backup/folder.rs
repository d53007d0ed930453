//! Folders that are written durably, and by one process at a time.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

/// Only its owner can enter it, since it will hold every record and the hashes of passwords.
pub fn create(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("cannot create {path:?}"))
}

pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|it| it.sync_all()).with_context(|| format!("cannot sync {path:?}"))
}

/// Syncs `root`, all folders below it, and the one that holds it.
pub fn sync_tree(root: &Path) -> Result<()> {
    walk(root, &mut |path, is_folder| if is_folder { sync(path) } else { Ok(()) })?;
    sync(root).and(sync(&root.join("..")))
}

/// Holds the lock that is the file at `path`, until the result is dropped.
pub fn lock(path: &Path) -> Result<File> {
    let file = File::options()
        .create(true)
        .append(true)
        .open(path)
        .with_context(|| format!("cannot create {path:?}"))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("{:?} is in use by another process", path.parent().unwrap_or(path))
        }
        locked => locked.map(|()| file).with_context(|| format!("cannot lock {path:?}")),
    }
}

/// A folder that is missing has none.
pub fn entries(path: &Path) -> Result<Vec<(PathBuf, bool)>> {
    let list = || {
        fs::read_dir(path)?
            .map(|it| it.and_then(|it| Ok((it.path(), it.file_type()?.is_dir()))))
            .collect::<io::Result<_>>()
    };
    match list() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        found => found.with_context(|| format!("cannot list {path:?}")),
    }
}

/// Fails if the folder holds anything but what is `expected`, or what a new file system has.
pub fn check_unused(path: &Path, expected: &[&str]) -> Result<()> {
    let is_expected =
        |it: &Path| expected.iter().chain(&["lost+found"]).any(|name| it.ends_with(name));
    match entries(path)?.into_iter().find(|(it, _)| !is_expected(it)) {
        Some((other, _)) => bail!(
            "{path:?} is not empty: it has {:?}; choose a new folder",
            other.file_name().unwrap_or_default()
        ),
        None => Ok(()),
    }
}

/// Shows `visit` everything below `root`, and each folder after what it holds. It follows no link.
pub fn walk(root: &Path, visit: &mut impl FnMut(&Path, bool) -> Result<()>) -> Result<()> {
    for (path, is_folder) in entries(root)? {
        if is_folder {
            walk(&path, visit)?;
        }
        visit(&path, is_folder)?;
    }
    Ok(())
}
