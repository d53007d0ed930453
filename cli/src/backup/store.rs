//! A backup's folder: its lock, its manifest, and the files that its points share.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::folder;
use super::manifest::{FileEntry, Manifest, Point};

const MANIFEST: &str = "backup.json";
const NEW_MANIFEST: &str = "backup.json.tmp";
const LOCK: &str = "backup.lock";
const FILES: &str = "files";

pub struct BackupStore {
    root: PathBuf,
    pub manifest: Manifest,
    _lock: Option<File>,
}

impl BackupStore {
    /// Opens and locks a backup folder, creating it if necessary. Fails if the folder holds
    /// something else.
    pub fn for_writing(root: &Path) -> Result<BackupStore> {
        if !root.join(LOCK).exists() && !root.join(MANIFEST).exists() {
            folder::check_unused(root, &[])?;
        }
        folder::create(root)?;
        BackupStore::open(root, Some(folder::lock(&root.join(LOCK))?))
    }

    /// Opens a backup that has at least one point. The lock is optional, so that a backup on a
    /// read-only file system can be restored.
    pub fn for_reading(root: &Path) -> Result<BackupStore> {
        let lock = File::open(root.join(LOCK)).ok();
        let is_busy = lock
            .as_ref()
            .is_some_and(|it| matches!(it.try_lock_shared(), Err(fs::TryLockError::WouldBlock)));
        ensure!(!is_busy, "a backup is being written to {root:?}; wait for it to end");
        let store = BackupStore::open(root, lock)?;
        ensure!(
            !store.manifest.points.is_empty(),
            "{root:?} holds no whole backup: it has no {MANIFEST} that lists one"
        );
        Ok(store)
    }

    fn open(root: &Path, _lock: Option<File>) -> Result<BackupStore> {
        let path = root.join(MANIFEST);
        let manifest = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Manifest::default()),
            read => read.map_err(Into::into).and_then(|bytes| Manifest::parse(&bytes)),
        };
        let manifest = manifest.with_context(|| format!("cannot use {path:?}"))?;
        Ok(BackupStore { root: root.to_owned(), manifest, _lock })
    }

    pub fn path_of(&self, file: &FileEntry) -> PathBuf {
        self.root.join(FILES).join(format!("{}.{:08x}", file.path, file.version))
    }

    /// The files that the backup already has, and need not fetch again. A file gets its final name
    /// only once it is complete and synced, so the files of an interrupted backup count too. A file
    /// that is shorter than the manifest says is left out.
    pub fn files_present(&self) -> Result<Vec<FileEntry>> {
        let (files, listed, mut present) = (self.root.join(FILES), self.listed(), Vec::new());
        folder::walk(&files, &mut |stored, is_folder| {
            let entry = || {
                let (path, version) =
                    stored.strip_prefix(&files).ok()?.to_str()?.rsplit_once('.')?;
                let (version, len) =
                    (u32::from_str_radix(version, 16).ok()?, stored.metadata().ok()?.len());
                let bytes = listed.get(stored).copied().unwrap_or(len);
                (!is_folder && bytes <= len).then(|| FileEntry {
                    path: path.to_owned(),
                    version,
                    bytes,
                })
            };
            present.extend(entry());
            Ok(())
        })?;
        Ok(present)
    }

    /// Every file that a point names, with the most bytes that any point uses of it.
    pub fn listed(&self) -> BTreeMap<PathBuf, u64> {
        let mut listed = BTreeMap::new();
        for file in self.manifest.points.iter().flat_map(|point| &point.files) {
            let bytes = listed.entry(self.path_of(file)).or_insert(0);
            *bytes = file.bytes.max(*bytes);
        }
        listed
    }

    /// Adds `point` to the manifest, and then deletes the files that no remaining point uses. The
    /// caller must have synced the point's files.
    pub fn commit(&mut self, point: Point, keep: Option<u16>) -> Result<()> {
        let (new, path, files) =
            (self.root.join(NEW_MANIFEST), self.root.join(MANIFEST), self.root.join(FILES));
        folder::sync_tree(&files)?;
        self.manifest.add(point, keep);
        let write = || {
            let mut file = File::create(&new)?;
            file.write_all(&serde_json::to_vec(&self.manifest)?)?;
            file.sync_all().and_then(|()| fs::rename(&new, &path))
        };
        write().with_context(|| format!("cannot write {path:?}"))?;
        folder::sync(&self.root).and(folder::sync(&self.root.join("..")))?;
        let needed = self.listed();
        folder::walk(&files, &mut |stored, is_folder| match is_folder {
            // Removing a folder fails unless it is empty, and that failure is ignored.
            true => fs::remove_dir(stored).or(Ok(())),
            false if needed.contains_key(stored) => Ok(()),
            false => fs::remove_file(stored).with_context(|| format!("cannot remove {stored:?}")),
        })
    }
}
