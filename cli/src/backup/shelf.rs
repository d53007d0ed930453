//! A backup's folder, and its manifest.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::folder;

const FORMAT: u32 = 1;
const MANIFEST: &str = "backup.json";
const NEW_MANIFEST: &str = "backup.json.tmp";
const LOCK: &str = "backup.lock";
const FILES: &str = "files";

#[derive(Deserialize, Serialize)]
pub struct Manifest {
    format: u32,
    pub cluster_id: String,
    pub time: i64,
    pub files: Vec<Item>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Item {
    /// In a data folder.
    pub path: String,
    pub version: u32,
    pub bytes: u64,
}

pub struct Shelf {
    root: PathBuf,
    /// Of the last whole backup.
    pub manifest: Option<Manifest>,
    _lock: Option<File>,
}

impl Manifest {
    /// Fails for a path that could lead out of a folder.
    pub fn new(cluster_id: String, time: i64, files: Vec<Item>) -> Result<Manifest> {
        let is_plain = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        };
        for Item { path, .. } in &files {
            ensure!(
                path.split('/').all(is_plain),
                "no file of a data folder has the path {path:?}"
            );
        }
        Ok(Manifest { format: FORMAT, cluster_id, time, files })
    }

    fn parse(bytes: &[u8]) -> Result<Manifest> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }
        let text = tidelog_config::text_in(bytes).context("it is not text")?;
        let Head { format } = serde_json::from_str(&text)
            .context("it is damaged; delete it, and take the backup again with --full")?;
        ensure!(format == FORMAT, "it has format {format}, which a later version wrote; upgrade");
        let Manifest { cluster_id, time, files, .. } = serde_json::from_str(&text)?;
        Manifest::new(cluster_id, time, files)
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().fold(0, |sum, it| it.bytes.saturating_add(sum))
    }
}

impl Shelf {
    /// Makes the folder if need be, but takes over none that holds other things.
    pub fn for_writing(root: &Path) -> Result<Shelf> {
        if !root.join(LOCK).exists() && !root.join(MANIFEST).exists() {
            folder::check_unused(root, &[])?;
        }
        folder::create(root)?;
        Shelf::open(root, Some(folder::lock(&root.join(LOCK))?))
    }

    /// A folder that cannot be written, such as a snapshot, needs no lock.
    pub fn for_reading(root: &Path) -> Result<Shelf> {
        let lock = File::open(root.join(LOCK)).ok();
        let is_busy = lock
            .as_ref()
            .is_some_and(|it| matches!(it.try_lock_shared(), Err(fs::TryLockError::WouldBlock)));
        ensure!(!is_busy, "a backup is being written to {root:?}; wait for it to end");
        Shelf::open(root, lock)
    }

    fn open(root: &Path, _lock: Option<File>) -> Result<Shelf> {
        let path = root.join(MANIFEST);
        let manifest = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map_err(Into::into).and_then(|bytes| Manifest::parse(&bytes)).map(Some),
        };
        Ok(Shelf {
            root: root.to_owned(),
            manifest: manifest.with_context(|| format!("cannot use {path:?}"))?,
            _lock,
        })
    }

    pub fn place_of(&self, item: &Item) -> PathBuf {
        self.root.join(FILES).join(format!("{}.{:08x}", item.path, item.version))
    }

    /// What need not be fetched again. A file gets its name once it is whole and synced, so that takes
    /// in those of a backup that was cut short. One that has shrunk since is left out.
    pub fn held(&self) -> Result<Vec<Item>> {
        let listed = self.manifest.iter().flat_map(|it| &it.files);
        let listed: BTreeMap<_, _> = listed.map(|it| (self.place_of(it), it.bytes)).collect();
        let (files, mut held) = (self.root.join(FILES), Vec::new());
        folder::walk(&files, &mut |place, is_folder| {
            let item = || {
                let (path, version) =
                    place.strip_prefix(&files).ok()?.to_str()?.rsplit_once('.')?;
                let (version, len) =
                    (u32::from_str_radix(version, 16).ok()?, place.metadata().ok()?.len());
                let bytes = listed.get(place).copied().unwrap_or(len);
                (!is_folder && bytes <= len).then(|| Item { path: path.to_owned(), version, bytes })
            };
            held.extend(item());
            Ok(())
        })?;
        Ok(held)
    }

    /// Whether a file may be extended where it is: only the manifest can say how much of it is sound
    /// if that is cut short.
    pub fn listed(&self) -> BTreeSet<PathBuf> {
        self.manifest.iter().flat_map(|it| &it.files).map(|it| self.place_of(it)).collect()
    }

    /// Makes `manifest`, whose files are synced, the last backup.
    pub fn commit(&mut self, manifest: Manifest) -> Result<()> {
        let (new, path, files) =
            (self.root.join(NEW_MANIFEST), self.root.join(MANIFEST), self.root.join(FILES));
        folder::sync_tree(&files)?;
        let write = || {
            let mut file = File::create(&new)?;
            file.write_all(&serde_json::to_vec(&manifest)?)?;
            file.sync_all().and_then(|()| fs::rename(&new, &path))
        };
        write().with_context(|| format!("cannot write {path:?}"))?;
        folder::sync(&self.root).and(folder::sync(&self.root.join("..")))?;
        self.manifest = Some(manifest);
        let needed = self.listed();
        folder::walk(&files, &mut |place, is_folder| match is_folder {
            // Only one that is empty goes.
            true => fs::remove_dir(place).or(Ok(())),
            false if needed.contains(place) => Ok(()),
            false => fs::remove_file(place).with_context(|| format!("cannot remove {place:?}")),
        })
    }
}
