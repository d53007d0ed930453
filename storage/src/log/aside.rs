//! Keeps torn or damaged bytes in files of their own, so that no recovery or repair destroys any.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::scan::BULK_READ;
use crate::disk::{self, Disk, File, Result};

/// Copies a torn tail to a file of its own, in case it was damage after all.
pub fn set_aside(disk: &dyn Disk, file: &dyn File, torn: Range<u64>) -> Result<()> {
    let aside = copy_aside(disk, file, torn.clone(), "torn")?;
    report_tear(file.path(), torn.end - torn.start, &aside);
    Ok(())
}

/// Like [`set_aside`], for a file of `len` bytes that is torn from its start. The file is renamed,
/// which needs no free space.
pub fn move_aside(disk: &dyn Disk, path: &Path, len: u64) -> Result<()> {
    let aside = place_aside(disk, path, 0, "torn")?;
    disk.rename(path, &aside)?;
    report_tear(path, len, &aside);
    Ok(())
}

/// Durably copies part of a file to a new file whose name says `why`, and returns the new path.
pub fn copy_aside(
    disk: &dyn Disk,
    file: &dyn File,
    part: Range<u64>,
    why: &str,
) -> Result<PathBuf> {
    let aside = place_aside(disk, file.path(), part.start, why)?;
    disk.replace(&aside, |to| copy(file, part, to, 0).and_then(|()| to.sync()))?;
    disk.sync_folder(disk::parent(&aside))?;
    Ok(aside)
}

/// An unused name for a copy of what `path` holds from `position` on.
fn place_aside(disk: &dyn Disk, path: &Path, position: u64, why: &str) -> Result<PathBuf> {
    let mut attempt = 0;
    loop {
        attempt += 1;
        let aside = path.with_added_extension(format!("{why}-{position}-{attempt}"));
        if disk.open_if_present(&aside)?.is_none() {
            return Ok(aside);
        }
    }
}

fn report_tear(file: &Path, bytes: u64, kept_in: &Path) {
    tracing::warn!(?file, bytes, ?kept_in, "cut off a tail that a crash left unfinished");
}

/// Writes the bytes that `from` has in `range` to `to`, beginning at `position`.
pub fn copy(from: &dyn File, range: Range<u64>, to: &dyn File, position: u64) -> Result<()> {
    for at in range.clone().step_by(BULK_READ) {
        let chunk = from.read(at, BULK_READ.min((range.end - at) as usize))?;
        to.write(position + (at - range.start), &[&chunk])?;
    }
    Ok(())
}
