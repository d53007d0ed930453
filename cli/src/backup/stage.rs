//! A scratch folder in which a point's files are laid out as a data folder, to be opened and verified.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tidelog_broker::offline::{Folder, PausedTopic, TopicName};

use super::folder;
use super::manifest::{FileEntry, Point};
use super::store::BackupStore;
use crate::report::human;

const DAMAGED: &str = "the backup is damaged";

/// A scratch folder, which is deleted when this value is dropped.
pub struct Stage<'a> {
    store: &'a BackupStore,
    path: PathBuf,
}

/// What has been copied to a stage and verified.
pub struct Staged {
    /// The time of the point.
    pub time: i64,
    pub files: u64,
    pub bytes: u64,
    /// The topics whose expiry is paused, with what resuming it would remove.
    pub paused: Vec<PausedTopic>,
}

impl<'a> Stage<'a> {
    /// Makes a folder at `path`, which must not exist.
    pub fn create(store: &'a BackupStore, path: PathBuf) -> Result<Stage<'a>> {
        let created = DirBuilder::new().mode(0o700).create(&path);
        created.with_context(|| format!("cannot create {path:?}"))?;
        Ok(Stage { store, path })
    }

    /// Reads a point's topics from its catalog, without copying their records.
    pub fn topics_of(&self, point: &Point) -> Result<Vec<TopicName>> {
        self.clear()?;
        let is_needed = |it: &&FileEntry| it.path == "checkpoint" || log_of(it) == Some("catalog");
        point.files.iter().filter(is_needed).try_for_each(|file| self.copy(file).map(drop))?;
        let topics = Folder::open(&self.path).and_then(|folder| folder.topics());
        topics.context(DAMAGED)?.with_context(|| format!("{DAMAGED}: its catalog cannot be read"))
    }

    /// Copies a point without the topics that are `left_out`, verifies every byte, and readies the
    /// copy for its first start.
    pub fn fill(&self, point: &Point, left_out: &[TopicName]) -> Result<Staged> {
        self.clear()?;
        let ids = BTreeSet::from_iter(left_out.iter().map(|topic| topic.id.as_str()));
        let is_wanted = |file: &&FileEntry| topic_id_of(file).is_none_or(|id| !ids.contains(id));
        let (mut files, mut bytes) = (0, 0);
        for file in point.files.iter().filter(is_wanted) {
            self.copy(file)?.sync_all().with_context(|| format!("cannot sync {:?}", file.path))?;
            (files, bytes) = (files + 1, bytes + file.bytes);
        }
        folder::sync_tree(&self.path)?;
        let mut copy = Folder::open(&self.path).context(DAMAGED)?;
        copy.forget_records_of(left_out)?;
        let damage = copy.verify()?.damage;
        if let Some(first) = damage.first() {
            let root = std::path::absolute(&self.path)?;
            bail!(
                "{DAMAGED}: {} ({} in all); `tidelog backup --full` copies it afresh, and --at \
                 picks another point",
                first.cause.replace(&*root.to_string_lossy(), "files"),
                human::count(damage.len() as u64, "place")
            );
        }
        Ok(Staged { time: point.time, files, bytes, paused: copy.finish_restore(left_out)? })
    }

    /// Moves the verified copy into `data_dir`. The checkpoint is moved last, because a broker
    /// refuses to start on logs without one, and so never serves a half-moved copy.
    pub fn move_into(&self, data_dir: &Path) -> Result<()> {
        for name in ["logs", "checkpoint"] {
            fs::rename(self.path.join(name), data_dir.join(name))
                .with_context(|| format!("cannot move {name} into {data_dir:?}"))?;
            folder::sync(data_dir)?;
        }
        folder::sync(&data_dir.join(".."))
    }

    fn clear(&self) -> Result<()> {
        folder::walk(&self.path, &mut |path, is_folder| {
            let removed = if is_folder { fs::remove_dir(path) } else { fs::remove_file(path) };
            removed.with_context(|| format!("cannot remove {path:?}"))
        })
    }

    /// Copies one file into the stage, and returns the copy without syncing it.
    fn copy(&self, file: &FileEntry) -> Result<File> {
        let (from, to) = (self.store.path_of(file), self.path.join(&file.path));
        folder::create(to.parent().expect("it is in a folder"))?;
        let source =
            File::open(&from).with_context(|| format!("{DAMAGED}: cannot read {from:?}"))?;
        let failed = || format!("cannot copy {from:?} to {to:?}");
        let mut copy = File::create(&to).with_context(failed)?;
        let len = io::copy(&mut source.take(file.bytes), &mut copy).with_context(failed)?;
        ensure!(
            len == file.bytes,
            "{DAMAGED}: {from:?} has {len} bytes, and should have {}",
            file.bytes
        );
        Ok(copy)
    }
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        // If this fails, the next restore removes what is left.
        let _ = fs::remove_dir_all(&self.path);
    }
}

fn log_of(file: &FileEntry) -> Option<&str> {
    Some(file.path.strip_prefix("logs/")?.split_once('/')?.0)
}

/// The id of the topic that a file belongs to. A partition's folder is named `TOPIC_ID-PARTITION`.
fn topic_id_of(file: &FileEntry) -> Option<&str> {
    Some(log_of(file)?.rsplit_once('-')?.0)
}
