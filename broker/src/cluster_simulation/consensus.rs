//! Stands in for Raft: one agreed log of commands, which each node learns late.
//!
//! A command is agreed only through a controller that a majority can reach. Like a message, a command or
//! its answer may be lost, and it may take effect late or twice.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tidelog_protocol::{ErrorKind, Missing, Result};
use tidelog_replication::ReplicaChange;
use tidelog_storage::log::LogId;

use super::port::Port;
use super::world::{World, note};
use crate::cluster::{Command, Metadata, NodeId, Outcome};

impl World {
    /// Appends a command to the agreed log.
    pub fn agree(&self, command: Command) -> Outcome {
        let before = self.agreed.get();
        match &command {
            Command::Write { topic, .. } => note!(self, "agreed: a write for {topic:?}"),
            other => note!(self, "agreed: {other:?}"),
        }
        let mut after = Metadata::clone(&before);
        let outcome = after.apply(command.clone());
        for (log, state) in
            after.logs().filter(|(log, state)| before.partition(*log) != Some(*state))
        {
            note!(self, "  v{} {log}: {state:?}", after.version);
            if let (Some(leader), Some(old)) = (state.leader, before.partition(log))
                && !old.is_complete(leader)
                && !vouches_for(&command, log, leader)
            {
                self.model
                    .borrow_mut()
                    .incomplete_replica_leads(log, &after.topics[&log.topic].spec);
            }
        }
        let after = Arc::new(after);
        self.versions.borrow_mut().push(after.clone());
        self.agreed.set(after.clone());
        if let Some(port) = self.controller.get().and_then(|it| self.port(it)) {
            port.learnt.set(after);
        }
        outcome
    }

    fn is_connected(&self, one: usize, other: usize) -> bool {
        let runs =
            |machine| self.port(machine).is_some_and(|it| !self.executor.is_paused(it.process));
        runs(one) && runs(other) && self.reaches(one, other) && self.reaches(other, one)
    }

    fn has_majority(&self, machine: usize) -> bool {
        let members = || self.all_machines().filter(|it| !self.is_removed(*it));
        let connected = members().filter(|other| self.is_connected(machine, *other));
        !self.is_removed(machine) && 2 * connected.count() > members().count()
    }

    fn reaches_controller(&self, machine: usize) -> bool {
        self.controller
            .get()
            .is_some_and(|it| self.is_connected(machine, it) && self.has_majority(it))
    }

    /// Replaces the controller whenever it has lost its majority.
    pub async fn hold_elections(self: Rc<Self>) {
        loop {
            let candidates =
                Vec::from_iter(self.all_machines().filter(|it| self.has_majority(*it)));
            if candidates.is_empty() {
                self.sleep(50..200).await;
                continue;
            }
            let machine = self.pick(&candidates);
            let port = self.port(machine).expect("a candidate runs");
            note!(self, "m{machine} is the controller");
            self.controller.set(Some(machine));
            port.learnt.set(self.agreed.get());
            port.is_controller.store(true, Relaxed);
            while self.has_majority(machine)
                && self.port(machine).is_some_and(|it| it.process == port.process)
            {
                self.sleep(100..300).await;
            }
            self.controller.set(None);
            port.is_controller.store(false, Relaxed);
            self.sleep(10..600).await;
        }
    }

    /// Brings the agreed log to one node, some entries at a time.
    pub async fn learn(self: Rc<Self>, port: Arc<Port>) {
        loop {
            self.agreed.wait_for(|it| it.version > port.learnt.get().version).await;
            self.travel().await;
            let (learnt, latest) = (port.learnt.get().version, self.agreed.get().version);
            if !self.reaches_controller(port.machine)
                || self.held_metadata.borrow().contains(&port.machine)
            {
                self.sleep(50..200).await;
            } else if learnt < latest {
                let version = self.between(learnt + 1..latest + 1);
                note!(self, "    m{} learns v{version}", port.machine);
                port.learnt.set(self.versions.borrow()[version as usize].clone());
            }
        }
    }

    pub async fn propose(self: Rc<Self>, from: usize, command: Command) -> Result<Outcome> {
        if !self.reaches_controller(from) {
            self.sleep(1..200).await;
            return Err(Missing::Replicas.because("no controller can be reached"));
        }
        if self.has_mishap() {
            self.spawn(|world| world.agree_late(command.clone()));
        }
        let unknown = || ErrorKind::OutcomeUnknown.because("the controller did not answer");
        if self.has_mishap() {
            self.spawn(|world| world.agree_late(command));
            return Err(unknown());
        }
        self.travel().await;
        if self.has_mishap() || !self.reaches_controller(from) {
            // A later controller may find the command in its log.
            if self.chance(0.5) {
                self.spawn(|world| world.agree_late(command));
            }
            return Err(unknown());
        }
        let outcome = self.agree(command);
        self.travel().await;
        if self.has_mishap() { Err(unknown()) } else { Ok(outcome) }
    }

    async fn agree_late(self: Rc<Self>, command: Command) {
        self.sleep(1..4000).await;
        if !self.is_healed.get() && self.controller.get().is_some_and(|it| self.has_majority(it)) {
            self.agree(command);
        }
    }
}

/// Whether `command` is a leader's word that the replica of `log` on `node` has caught up.
fn vouches_for(command: &Command, log: LogId, node: NodeId) -> bool {
    let Command::ChangeReplicas { changes, .. } = command else { return false };
    changes.iter().any(|(changed, change)| {
        *changed == log
            && matches!(change, ReplicaChange::InSync(it) if it.members.contains_key(&node))
    })
}
