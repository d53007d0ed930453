//! Helpers to create, lock, list and sync folders.

use std::fs::{self, DirBuilder, DirEntry, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

/// Creates a folder that only its owner can enter, since it will hold records and password hashes.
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

/// Syncs `root`, every folder below it, and its parent.
pub fn sync_tree(root: &Path) -> Result<()> {
    walk(root, &mut |path, is_folder| if is_folder { sync(path) } else { Ok(()) })?;
    sync(root).and(sync(&root.join("..")))
}

/// Locks the file at `path`, creating it if necessary. The lock is held until the result is
/// dropped.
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

/// Lists a folder. A folder that does not exist counts as empty.
fn entries(path: &Path) -> Result<Vec<DirEntry>> {
    match fs::read_dir(path).and_then(Iterator::collect) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        found => found.with_context(|| format!("cannot list {path:?}")),
    }
}

/// Fails if the folder holds anything but the `expected` names and the `lost+found` of a new file
/// system.
pub fn check_unused(path: &Path, expected: &[&str]) -> Result<()> {
    for name in entries(path)?.iter().map(DirEntry::file_name) {
        let is_expected = name == "lost+found" || expected.iter().any(|it| name == *it);
        ensure!(is_expected, "{path:?} is not empty: it has {name:?}; choose a new folder");
    }
    Ok(())
}

/// Calls `visit` with each path below `root`, and whether it is a folder. A folder is visited after
/// its contents, and symbolic links are not followed.
pub fn walk(root: &Path, visit: &mut impl FnMut(&Path, bool) -> Result<()>) -> Result<()> {
    for entry in entries(root)? {
        let path = entry.path();
        let is_folder =
            entry.file_type().with_context(|| format!("cannot list {root:?}"))?.is_dir();
        if is_folder {
            walk(&path, visit)?;
        }
        visit(&path, is_folder)?;
    }
    Ok(())
}
