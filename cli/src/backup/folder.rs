//! Helpers to create, lock, list and sync folders.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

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

struct Entry {
    path: PathBuf,
    is_folder: bool,
}

/// Lists a folder. A folder that does not exist counts as empty.
fn entries(path: &Path) -> Result<Vec<Entry>> {
    let list = || {
        fs::read_dir(path)?
            .map(|it| {
                it.and_then(|it| Ok(Entry { path: it.path(), is_folder: it.file_type()?.is_dir() }))
            })
            .collect::<io::Result<_>>()
    };
    match list() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        found => found.with_context(|| format!("cannot list {path:?}")),
    }
}

/// Fails if the folder holds anything but the `expected` names and the `lost+found` of a new file
/// system.
pub fn check_unused(path: &Path, expected: &[&str]) -> Result<()> {
    let is_expected =
        |it: &Path| expected.iter().chain(&["lost+found"]).any(|name| it.ends_with(name));
    match entries(path)?.into_iter().find(|it| !is_expected(&it.path)) {
        Some(other) => bail!(
            "{path:?} is not empty: it has {:?}; choose a new folder",
            other.path.file_name().unwrap_or_default()
        ),
        None => Ok(()),
    }
}

/// Calls `visit` with each path below `root`, and whether it is a folder. A folder is visited after
/// its contents, and symbolic links are not followed.
pub fn walk(root: &Path, visit: &mut impl FnMut(&Path, bool) -> Result<()>) -> Result<()> {
    for Entry { path, is_folder } in entries(root)? {
        if is_folder {
            walk(&path, visit)?;
        }
        visit(&path, is_folder)?;
    }
    Ok(())
}
