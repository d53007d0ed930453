//! Adding a node, and removing one.

use anyhow::{Result, ensure};
use tidelog_client::NodeDuty;

use super::nemesis::{Expected, Nemesis};
use crate::rig::{Host, UnderLoad};

impl Nemesis<'_> {
    /// Adds the spare, waits until it has been given copies, and begins to remove a node.
    pub(super) async fn replace_node(&mut self) -> Result<()> {
        let (leaving, joining) = (self.shuffled()[0], self.cluster.spare);
        self.tell(format!("of [{}] by [{}]", leaving.0, joining.0));
        self.cluster.members.push(joining);
        self.cluster.start_node(joining)?;
        self.cluster
            .until("the new node to be given copies", async |cluster| {
                cluster.whole().await?;
                let has_copies = cluster.member(joining).is_some_and(|it| it.replicas > 0);
                Ok((!has_copies).then(|| cluster.node(joining).to_string()))
            })
            .await?;

        let id = self.cluster.id_of(leaving)?;
        self.cluster.node(leaving).is_leaving = true;
        self.expected = Some(Expected::Removed(leaving));
        Ok(self.cluster.workload.client().admin().set_node_duty(id, NodeDuty::Leaving).await?)
    }

    /// Waits until the node exits by itself, and makes its machine the spare.
    pub(super) async fn wait_until_removed(&mut self, host: Host) -> Result<()> {
        self.cluster
            .until("the removed node to exit", async |cluster| {
                let node = cluster.node(host);
                Ok(node.broker.exit_status()?.is_none().then(|| node.to_string()))
            })
            .await?;
        let node = self.cluster.node(host);
        let (code, log) = (node.broker.exit_status()?.and_then(|it| it.code()), node.broker.log()?);
        // A node that starts again after its removal refuses its folder.
        let was_refused =
            code == Some(1) && self.victims.contains(&host) && log.contains("removed");
        let last_words = log.lines().last().unwrap_or_default();
        ensure!(code == Some(0) || was_refused, "{node} exited with {code:?} after: {last_words}");
        node.broker.bury();
        node.is_leaving = false;
        node.wipe()?;
        self.cluster.members.retain(|&it| it != host);
        self.cluster.spare = host;
        Ok(())
    }
}
