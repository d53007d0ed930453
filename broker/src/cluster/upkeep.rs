//! The controller's slower work: moving copies, returning leaders, and removing the nodes that have left.
//!
//! Each round is worked out from the metadata alone, so a new controller goes on where the last one was.

use std::sync::Arc;
use std::time::Duration;

use tidelog_replication::{Command, Metadata, NodeId};

use super::Cluster;

const ROUND_INTERVAL: Duration = Duration::from_millis(200);
/// How many copies may be on their way to one node.
const MAX_INCOMING: usize = 64;
/// Leaders are handed back only once no node has come or gone for this long, and so many in each round.
const CALM_BEFORE_RETURN: Duration = Duration::from_secs(10);
const RETURNED_AT_ONCE: usize = 50;

impl Cluster {
    pub(super) async fn keep_up(self: Arc<Self>) {
        let (mut up, mut changed_at) = (nodes_up(&self.metadata()), self.running_time());
        // The version for which there has been nothing to move.
        let mut settled = None;
        loop {
            self.sleep(ROUND_INTERVAL).await;
            let (metadata, now) = (self.consensus.metadata().get(), self.running_time());
            if nodes_up(&metadata) != up {
                (up, changed_at) = (nodes_up(&metadata), now);
            }
            if !self.consensus.is_controller() {
                continue;
            }
            let mut commands = Vec::new();
            if settled != Some(metadata.version) {
                commands.extend(next_moves(&metadata));
                settled = commands.is_empty().then_some(metadata.version);
            }
            // A node is removed only once it has lost its vote, or a majority might depend on it.
            let vacated = metadata.nodes.keys().filter(|id| metadata.is_vacated(**id));
            let removable = vacated.filter(|id| !self.quorum().voters.contains(id));
            commands.extend(removable.map(|id| Command::RemoveNode(*id)));
            if now >= changed_at + CALM_BEFORE_RETURN {
                let logs = metadata.leaders_to_return(RETURNED_AT_ONCE);
                commands.extend((!logs.is_empty()).then_some(Command::PreferLeaders(logs)));
            }
            for command in commands {
                // The next round asks again for whatever is still needed.
                let _ = self.consensus.propose(command).await;
            }
        }
    }
}

fn nodes_up(metadata: &Metadata) -> Vec<NodeId> {
    metadata.nodes.keys().copied().filter(|id| metadata.is_up(*id)).collect()
}

fn next_moves(metadata: &Metadata) -> Option<Command> {
    let moves = metadata.plan_moves(metadata.balancing_since.is_some(), MAX_INCOMING);
    if !moves.is_empty() {
        return Some(Command::Move(moves));
    }
    let is_unhindered = metadata.absent_node().is_none()
        && metadata.topics.moving().len() == 0
        && metadata.nodes.keys().all(|id| metadata.topics.load(*id).incoming == 0);
    metadata.balancing_since.filter(|_| is_unhindered).map(Command::EndBalancing)
}
