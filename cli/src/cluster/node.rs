//! The argument that names a node.

use anyhow::{Result, bail};
use tidelog_client::{Admin, ClusterStatus, Node};

/// Flatten this into a command's arguments.
#[derive(clap::Args)]
pub struct NodeName {
    /// The node's id or peer address, as `tidelog cluster status` shows them
    node: String,
}

impl NodeName {
    /// Returns the node, and the status that it was found in.
    pub async fn find(&self, admin: &Admin) -> Result<(Node, ClusterStatus)> {
        let status = admin.cluster_status().await?;
        let is_named =
            |it: &&Node| it.id.to_string() == self.node || it.peer.as_ref() == Some(&self.node);
        let Some(node) = status.nodes.iter().find(is_named).cloned() else {
            let ids = Vec::from_iter(status.nodes.iter().map(|it| it.id.to_string())).join(", ");
            bail!(
                "there is no node {:?}; the ids are {ids}, and `tidelog cluster status` has the addresses",
                self.node
            );
        };
        Ok((node, status))
    }
}

/// Finds `node` in a later status, unless it has been removed. Fails if another has taken its place.
pub fn find_again<'a>(node: &Node, status: &'a ClusterStatus) -> Result<Option<&'a Node>> {
    match status.nodes.iter().find(|it| it.peer == node.peer) {
        Some(now) if now.id != node.id => {
            bail!(
                "node {} has been replaced by node {}, which was started empty at its address",
                node.id,
                now.id
            )
        }
        now => Ok(now),
    }
}
