//! The contents of `backup.json`: a backup's points, and how many of them it keeps.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::report::human;

const FORMAT: u32 = 2;
/// Format 1 holds a single point, whose fields are at the top level.
const SINGLE_POINT_FORMAT: u32 = 1;
const DEFAULT_KEEP: u16 = 7;

#[derive(Deserialize, Serialize)]
pub struct Manifest {
    format: u32,
    /// How many points a run without `--keep` leaves. This is the last `--keep` that was given, so
    /// that a run by hand drops no more points than a scheduled one does. It is never below the
    /// default.
    keep: u16,
    /// The points, in the order in which they were taken.
    pub points: Vec<Point>,
}

/// The whole broker at one instant.
#[derive(Deserialize, Serialize)]
pub struct Point {
    pub cluster_id: String,
    pub time: i64,
    pub files: Vec<FileEntry>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct FileEntry {
    /// The path in a data folder.
    pub path: String,
    /// Two files with the same path and version differ only in their length.
    pub version: u32,
    pub bytes: u64,
}

impl Default for Manifest {
    fn default() -> Manifest {
        Manifest { format: FORMAT, keep: DEFAULT_KEEP, points: Vec::new() }
    }
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> Result<Manifest> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }
        const DAMAGED: &str = "it is damaged; take a backup into a new folder";
        let text = tidelog_config::text_in(bytes).context("it is not text")?;
        let manifest = match serde_json::from_str::<Head>(&text).context(DAMAGED)?.format {
            FORMAT => serde_json::from_str(&text).context(DAMAGED)?,
            SINGLE_POINT_FORMAT => {
                let point = serde_json::from_str(&text).context(DAMAGED)?;
                Manifest { points: vec![point], ..Manifest::default() }
            }
            other => bail!("it has format {other}, which a later version wrote; upgrade"),
        };
        ensure!(manifest.keep > 0, DAMAGED);
        manifest.points.iter().try_for_each(Point::check_paths)?;
        Ok(manifest)
    }

    /// Adds the newest point, and drops the oldest until `keep` are left. Without `keep`, the
    /// stored number applies.
    pub fn add(&mut self, point: Point, keep: Option<u16>) {
        let keep = keep.unwrap_or(self.keep);
        assert!(keep > 0, "a backup keeps at least the point that it has just taken");
        self.keep = keep.max(DEFAULT_KEEP);
        self.points.push(point);
        self.points.drain(..self.points.len().saturating_sub(keep.into()));
    }

    /// The latest point at or before `time`.
    pub fn point_at(&self, time: i64) -> Result<&Point> {
        let earlier = self.points.iter().filter(|point| point.time <= time);
        earlier.max_by_key(|point| point.time).with_context(|| {
            let oldest = self.points.iter().map(|point| point.time).min().unwrap_or(time);
            format!(
                "the backup has no point at or before {}: its oldest is {}; see `tidelog restore --list`",
                human::exact_time(time),
                human::exact_time(oldest)
            )
        })
    }
}

impl Point {
    /// Fails if any file's path could lead outside the folder that it is copied to.
    pub fn check_paths(&self) -> Result<()> {
        let is_plain = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        };
        for FileEntry { path, .. } in &self.files {
            ensure!(
                path.split('/').all(is_plain),
                "no file of a data folder has the path {path:?}"
            );
        }
        Ok(())
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().fold(0, |sum, it| it.bytes.saturating_add(sum))
    }
}
