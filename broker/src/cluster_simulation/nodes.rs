//! An operator, who drains and removes nodes and moves partitions, through any node.

use std::rc::Rc;

use tidelog_protocol::{ErrorKind, Result};
use tidelog_storage::log::LogId;

use super::clients::is_passing;
use super::world::{World, note};
use crate::cluster::{Command, Duty, NodeId};

impl World {
    pub async fn set_duty(self: &Rc<Self>, machine: usize, duty: Duty) -> Result<()> {
        let node = self.node(machine);
        self.call(
            self.any_machine(),
            |access| async move { access.set_duty(node, duty, false).await },
        )
        .await
    }

    pub async fn reassign(self: &Rc<Self>, log: LogId, to: Vec<NodeId>) -> Result<()> {
        note!(self, "  moving {log} to {to:?}");
        self.call(self.any_machine(), |access| async move {
            access.reassign(vec![(log, Some(to))]).await?.remove(0).map(drop)
        })
        .await
    }

    fn expect_no_surprise(&self, outcome: Result<()>) {
        note!(self, "  the operator's request ends with {outcome:?}");
        if let Err(error) = outcome {
            assert!(
                is_passing(&error) || error.kind() == ErrorKind::InvalidArgument,
                "the operator is refused: {error}"
            );
        }
    }

    pub async fn change_duty_for_a_while(
        self: &Rc<Self>,
        machine: usize,
        duty: Duty,
        pause: impl Future,
    ) {
        self.expect_no_surprise(self.set_duty(machine, duty).await);
        pause.await;
        if self.is_removed(machine) {
            self.stop(machine).await;
            self.restore_node(machine);
        } else {
            self.expect_no_surprise(self.set_duty(machine, Duty::Full).await);
        }
    }

    pub async fn reassign_any(self: &Rc<Self>) {
        let logs = self.logs();
        if logs.is_empty() || self.chance(0.2) {
            let balance = self.call(self.any_machine(), |access| async move {
                access.balance(false).await.map(drop)
            });
            return self.expect_no_surprise(balance.await);
        }
        let (log, mut nodes) = (self.pick(&logs), Vec::from_iter(self.agreed.get().staying()));
        self.rng.borrow_mut().shuffle(&mut nodes);
        nodes.truncate(match self.plan.varies_copies {
            true => self.between(1..5) as usize,
            false => 3,
        });
        self.expect_no_surprise(self.reassign(log, nodes).await);
    }

    /// Gives a machine a node with its full duty again, whatever an operator has done to it.
    pub fn restore_node(self: &Rc<Self>, machine: usize) {
        let (node, metadata) = (self.node(machine), self.agreed.get());
        match metadata.nodes.get(&node).map(|it| it.duty) {
            None => self.install(machine),
            Some(Duty::Full) => {}
            Some(_) => {
                _ = self.agree(Command::SetDuty { node, duty: Duty::Full, seen: metadata.version })
            }
        }
    }
}
