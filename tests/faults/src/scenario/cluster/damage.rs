//! Faults of one node's disk, and of the files on it.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::nemesis::{Expected, Nemesis};
use crate::rig::{Host, UnderLoad};

/// A running node has no need to read a segment's header again.
const SEGMENT_HEADER_LEN: u64 = 64;
const MIN_SEGMENT_LEN: u64 = 512;

pub(super) struct FlippedSegment {
    host: Host,
    path: PathBuf,
    /// How long the node's log was before the flip.
    log_len: usize,
}

impl Nemesis<'_> {
    pub(super) async fn fill_disk(&mut self) -> Result<()> {
        let host = self.take_victim();
        let log_len = self.cluster.node(host).broker.log()?.len();
        self.cluster
            .until("the node to find its disk full", async |cluster| {
                // The node gives up its ballast, and compaction frees a little.
                let node = cluster.node(host);
                node.disk.fill()?;
                let has_noticed = node.broker.log()?[log_len..].contains("disk is full");
                Ok((!has_noticed).then(|| node.to_string()))
            })
            .await
    }

    pub(super) async fn freeze_disk(&mut self) -> Result<()> {
        let host = self.take_victim();
        let log_len = self.cluster.node(host).broker.log()?.len();
        self.cluster.node(host).disk.freeze()?;
        self.cluster
            .until("the node to find its disk slow", async |cluster| {
                let node = cluster.node(host);
                let has_noticed = node.broker.log()?[log_len..].contains("disk is slow");
                Ok((!has_noticed).then(|| node.to_string()))
            })
            .await
    }

    pub(super) fn wipe_disk(&mut self) -> Result<()> {
        let host = self.take_victim();
        self.expected = Some(Expected::NewId { host, old_id: self.cluster.id_of(host)? });
        let node = self.cluster.node(host);
        node.broker.kill()?;
        node.wipe()
    }

    /// The node is stopped cleanly, since after a crash damage to a file's end can pass for a torn write.
    pub(super) async fn flip_checkpoint(&mut self) -> Result<()> {
        let host = self.stop_one().await?;
        self.expected = Some(Expected::NewId { host, old_id: self.cluster.id_of(host)? });
        let file = open(&self.cluster.node(host).data_folder().join("checkpoint"))?;
        self.flip_one_bit(&file, 0..file.metadata()?.len())
    }

    /// Much of this file is free pages, where a flip does no harm. So several bits are flipped, and
    /// the node may yet keep its id.
    pub(super) async fn flip_cluster_file(&mut self) -> Result<()> {
        let host = self.stop_one().await?;
        self.expected = Some(Expected::AnyId { host, old_id: self.cluster.id_of(host)? });
        let path = self.cluster.node(host).data_folder().join("cluster");
        let bytes = (0..).zip(fs::read(&path)?);
        let written = bytes.filter(|(_, byte)| ![0, 0xff].contains(byte)).map(|it| it.0);
        let (file, count) = (open(&path)?, self.rng.usize(1..=16));
        let positions = self.rng.choose_multiple(written, count);
        self.tell(format!("at {count} bytes"));
        positions.into_iter().try_for_each(|position| self.flip_bit(&file, position))
    }

    pub(super) fn flip_segment(&mut self) -> Result<()> {
        let host = self.take_victim();
        let node = self.cluster.node(host);
        let (logs, log_len) = (node.data_folder().join("logs"), node.broker.log()?.len());
        let mut segments = Vec::new();
        // Compaction can remove a file at any time.
        for folder in fs::read_dir(&logs)?.flatten().flat_map(|it| fs::read_dir(it.path())) {
            let paths = folder.flatten().map(|it| it.path());
            segments.extend(paths.filter(|it| it.extension().is_some_and(|it| it == "log")));
        }
        segments.sort();
        self.rng.shuffle(&mut segments);
        let mut opened = segments.into_iter().filter_map(|path| {
            let file = open(&path).ok()?;
            let len = file.metadata().ok()?.len();
            (len >= MIN_SEGMENT_LEN).then_some((path, file, len))
        });
        let (path, file, len) = opened.next().context("the node has no segment")?;
        self.tell(format!("in {}", path.strip_prefix(&logs)?.display()));
        self.expected = Some(Expected::Mended(FlippedSegment { host, path, log_len }));
        self.flip_one_bit(&file, SEGMENT_HEADER_LEN..len)
    }

    fn flip_one_bit(&mut self, file: &File, within: Range<u64>) -> Result<()> {
        let position = self.rng.u64(within.clone());
        self.tell(format!("at byte {position} of {}", within.end));
        self.flip_bit(file, position)
    }

    fn flip_bit(&mut self, file: &File, position: u64) -> Result<()> {
        let mut byte = [0];
        file.read_exact_at(&mut byte, position)?;
        file.write_all_at(&[byte[0] ^ 1 << self.rng.u8(..8)], position)?;
        Ok(file.sync_data()?)
    }

    pub(super) async fn wait_until_mended(&mut self, segment: FlippedSegment) -> Result<()> {
        let FlippedSegment { host, path, log_len } = segment;
        self.cluster
            .until("the segment to be mended", async |cluster| {
                // A compaction that had already read the segment, or a move, may have removed it.
                let is_gone = !path.exists();
                let log = &cluster.node(host).broker.log()?[log_len..];
                let is_over = log.contains("is mended") || is_gone && !log.contains("mending");
                Ok((!is_over).then(|| format!("{path:?}")))
            })
            .await
    }
}

fn open(path: &Path) -> Result<File> {
    File::options().read(true).write(true).open(path).with_context(|| format!("{path:?}"))
}
