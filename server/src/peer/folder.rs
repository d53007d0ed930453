//! Telling a node's whole data folder from one that has lost a part.
//!
//! Without its logs, a node would still count as having their records, and could be elected. Without its
//! `cluster` file, it would pass for a broker on its own, and form a second cluster.

use std::fs::File;
use std::path::Path;

use tidelog_broker::CLUSTER_FILE;
use tidelog_protocol::{ErrorKind, Result};

/// An empty file, which shows that the folder has had a place in a cluster.
const MARK_FILE: &str = "node";
/// A node's first start makes this before the `cluster` file.
const CHECKPOINT_FILE: &str = "checkpoint";

/// Fails for the folder of a node that has lost its logs or its identity. This changes nothing.
pub fn check_whole(root: &Path) -> Result<()> {
    let has_cluster = root.join(CLUSTER_FILE).metadata().is_ok_and(|it| it.len() > 0);
    let lost = if has_cluster && !root.join(CHECKPOINT_FILE).exists() {
        CHECKPOINT_FILE
    } else if !has_cluster && root.join(MARK_FILE).is_file() {
        CLUSTER_FILE
    } else {
        return Ok(());
    };
    Err(ErrorKind::Corrupt.because(format!(
        "{root:?} belongs to a node of a cluster, and has lost its file {lost:?}; put that back, or \
         start the node with an empty data folder, and it refills from the others"
    )))
}

/// Records durably that the folder is a node's. This blocks.
pub fn mark(root: &Path) -> Result<()> {
    let path = root.join(MARK_FILE);
    let made = File::create(&path).and_then(|_| File::open(root)?.sync_all());
    made.map_err(|cause| ErrorKind::Unavailable.because(format!("cannot make {path:?}: {cause}")))
}
