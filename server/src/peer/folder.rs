//! A node's data folder as a whole: telling that it has lost a part, and setting the rest aside.
//!
//! Without its logs, a node would still count as having their records, and could be elected. Without its
//! `cluster` file, it would have forgotten its votes. Either way it has to join again as a new node.

use std::path::{Path, PathBuf};

use tidelog_broker::CLUSTER_FILE;
use tidelog_protocol::{Error, ErrorKind, Result};
use tidelog_storage::disk::{self, Env};
use uuid::Uuid;

/// Shows that the folder has had a place in a cluster, and holds that cluster's id.
pub const MARK_FILE: &str = "node";
/// A node's first start makes this before the `cluster` file.
const CHECKPOINT_FILE: &str = "checkpoint";
/// Begins the name of a folder that holds what has been set aside.
const SET_ASIDE: &str = "set-aside-";
/// Takes its place in the name of such a folder that only an operator may delete.
const KEPT: &str = "kept-";
const LOGS_FOLDER: &str = "logs";

/// The part of a folder that is missing or damaged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Identity,
    Logs,
}

impl Part {
    fn includes(self, name: &str) -> bool {
        match self {
            Part::Identity => name == CLUSTER_FILE,
            Part::Logs => {
                [CHECKPOINT_FILE, LOGS_FOLDER, "keys"].contains(&name)
                    || name.starts_with("journal-")
            }
        }
    }
}

fn unusable(cause: disk::Error) -> Error {
    ErrorKind::Unavailable.because(cause.to_string())
}

pub fn is_marked(root: &Path) -> bool {
    root.join(MARK_FILE).is_file()
}

pub fn has_checkpoint(root: &Path) -> bool {
    root.join(CHECKPOINT_FILE).exists()
}

pub fn has_logs(root: &Path) -> bool {
    root.join(LOGS_FOLDER).exists()
}

/// The cluster that the folder has had a place in, if its mark can be read.
pub fn marked_cluster(root: &Path) -> Option<Uuid> {
    std::fs::read_to_string(root.join(MARK_FILE)).ok()?.trim().parse().ok()
}

/// Records durably that the folder is that of a node of `cluster`. This blocks.
pub fn mark(root: &Path, cluster: Uuid) -> Result<()> {
    if marked_cluster(root) != Some(cluster) {
        let (disk, line) = (Env::real().disk, format!("{cluster}\n"));
        disk.replace_atomically(&root.join(MARK_FILE), &[line.as_bytes()]).map_err(unusable)?;
    }
    Ok(())
}

/// Moves the files of `part` into a new folder inside `root`. This blocks.
pub fn set_aside(root: &Path, part: Part) -> Result<PathBuf> {
    let Env { disk, clock, .. } = Env::real();
    let aside = root.join(format!("{SET_ASIDE}{}", clock.now().0));
    let move_all = || {
        disk.create_folders(&aside)?;
        for (name, _) in disk.list(root)?.iter().filter(|(name, _)| part.includes(name)) {
            disk.rename(&root.join(name), &aside.join(name))?;
        }
        disk.sync_folder(&aside).and_then(|()| disk.sync_folder(root))
    };
    move_all().map_err(unusable).map(|()| aside)
}

/// The folders that hold what has been set aside. This blocks.
pub fn list_set_aside(root: &Path) -> Result<Vec<PathBuf>> {
    let names = Env::real().disk.list(root).map_err(unusable)?.into_iter().map(|(name, _)| name);
    Ok(names.filter(|name| name.starts_with(SET_ASIDE)).map(|name| root.join(name)).collect())
}

/// Gives a folder that has been set aside a name under which it is never removed. This blocks.
pub fn keep_for_good(aside: &Path) -> Result<PathBuf> {
    let name = aside.file_name().unwrap_or_default().to_string_lossy();
    let (disk, kept) = (Env::real().disk, aside.with_file_name(name.replace(SET_ASIDE, KEPT)));
    let renamed = disk.rename(aside, &kept).and_then(|()| disk.sync_folder(disk::parent(aside)));
    renamed.map_err(unusable).map(|()| kept)
}
