//! A stopped node's data folder, for the tools that inspect it or recover it from a lost cluster.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tidelog_broker::CLUSTER_FILE;
use tidelog_broker::cluster::{Metadata, NodeId};

use super::folder::MARK_FILE;
use super::forming::Identity;
use super::state_machine::StateMachine;
use super::store::Store;

/// The name of the `cluster` file while the folder is being recovered, and afterwards.
const RECOVERING_FILE: &str = "cluster.recovering";
const RECOVERED_FILE: &str = "cluster.recovered";

/// What a node of a cluster has left in its data folder.
pub struct StoppedNode {
    /// The node's id.
    pub id: NodeId,
    /// What it last knew. The last changes may not have been agreed on.
    pub metadata: Metadata,
    root: PathBuf,
}

/// Whether a recovery of the folder has begun, and has not finished.
pub fn is_recovering(root: &Path) -> bool {
    root.join(RECOVERING_FILE).exists()
}

impl StoppedNode {
    /// Returns `None` for a folder that is in no cluster. This changes nothing.
    pub fn read(root: &Path) -> io::Result<Option<StoppedNode>> {
        let name = if is_recovering(root) { RECOVERING_FILE } else { CLUSTER_FILE };
        let store = match Store::open_copy(&root.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let id = Identity::stored_in(&store)?.and_then(|it| it.node);
        let metadata = StateMachine::latest_in(store)?;
        Ok(id.filter(|_| !metadata.id.is_nil()).map(|id| StoppedNode {
            id,
            metadata,
            root: root.to_owned(),
        }))
    }

    /// Takes the folder out of its cluster, and has `convert` make it that of a broker on its own. No broker
    /// starts on it in between, and all of this can be repeated.
    pub fn leave_cluster<E: From<io::Error>>(
        &self,
        convert: impl FnOnce(&Metadata) -> Result<(), E>,
    ) -> Result<(), E> {
        if !is_recovering(&self.root) {
            self.rename(CLUSTER_FILE, RECOVERING_FILE)?;
        }
        convert(&self.metadata)?;
        if self.root.join(MARK_FILE).exists() {
            fs::remove_file(self.root.join(MARK_FILE))?;
            File::open(&self.root)?.sync_all()?;
        }
        Ok(self.rename(RECOVERING_FILE, RECOVERED_FILE)?)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.root.join(from), self.root.join(to))?;
        File::open(&self.root)?.sync_all()
    }
}
