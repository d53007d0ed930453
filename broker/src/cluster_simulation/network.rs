//! The network between the machines, which loses, delays, doubles and so reorders messages.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tidelog_protocol::Result;
use tidelog_replication::Progress;

use super::port::Envelope;
use super::time::millis;
use super::world::{World, note};
use crate::backup::LendImages;
use crate::cluster::{Call, Lane, Push, SendError, decode};
use crate::forwarded_append::Append;

impl World {
    pub fn cut(&self, from: usize, to: usize) {
        note!(self, "the link from m{from} to m{to} is cut");
        self.cuts.borrow_mut().entry((from, to)).or_insert(self.now());
    }

    pub fn isolate(&self, machine: usize) {
        for other in self.all_machines().filter(|other| *other != machine) {
            self.cut(machine, other);
            self.cut(other, machine);
        }
    }

    /// Mends every link from and to `machine`.
    pub fn reconnect(&self, machine: usize) {
        note!(self, "m{machine} is connected again");
        self.cuts.borrow_mut().retain(|(from, to), _| *from != machine && *to != machine);
    }

    pub fn hold_pushes(&self, machine: usize, is_held: bool) {
        note!(self, "the pushes of m{machine} are held: {is_held}");
        let mut held = self.held_pushes.borrow_mut();
        match is_held {
            true => held.insert(machine),
            false => held.remove(&machine),
        };
    }

    pub fn reaches(&self, from: usize, to: usize) -> bool {
        !self.cuts.borrow().contains_key(&(from, to)) && self.machines.borrow()[to].has_power
    }

    /// Whether nothing has passed between `machine` and any other since before `time`.
    pub fn is_isolated_since(&self, machine: usize, time: Duration) -> bool {
        let is_cut =
            |link: (usize, usize)| self.cuts.borrow().get(&link).is_some_and(|since| *since < time);
        self.all_machines()
            .all(|other| other == machine || (is_cut((machine, other)) && is_cut((other, machine))))
    }

    /// The time that one message takes.
    pub async fn travel(&self) {
        self.sleep(if self.has_mishap() { 20..1500 } else { 1..4 }).await;
    }

    /// Takes a message to its node, and brings back the reply.
    pub async fn carry(self: Rc<Self>, envelope: Envelope) -> Result<Bytes, SendError> {
        // A connection delivers nothing twice, so only a call that its sender may repeat is doubled.
        if envelope.message.name != Append::NAME && self.has_mishap() {
            let copy = envelope.clone();
            self.spawn(|world| async move {
                world.sleep(1..4000).await;
                world.deliver(copy).await
            });
        }
        let (from, to) = (envelope.from, envelope.to);
        let reply = self.deliver(envelope).await;
        self.cross(to, from, false).await?;
        reply
    }

    async fn deliver(
        &self,
        Envelope { from, to, node, lane, message }: Envelope,
    ) -> Result<Bytes, SendError> {
        self.cross(from, to, lane == Lane::Replication).await?;
        if message.name == LendImages::NAME && self.slow_images.get() == Some(to) {
            self.sleep(300..800).await;
        }
        let process = self.port(to).ok_or(SendError::Refused)?.process;
        let broker = self.broker(to).filter(|_| self.node(to) == node).ok_or(SendError::NotSent)?;
        let push =
            (self.history.is_some() && message.name == Push::NAME).then(|| message.body.clone());
        let reply = self.spawn_in(process, async move { broker.answer_peer(message).await });
        let reply = reply.await.ok_or(SendError::Lost)?;
        if let Some(Push(parts)) = push.and_then(|push| decode(&push).ok()) {
            let answers = decode::<Result<Vec<Option<Progress>>>>(&reply).and_then(|it| it);
            for (part, answer) in parts.iter().zip(answers.unwrap_or_default()) {
                note!(
                    self,
                    "    push m{from} to m{to} of {} in epoch {}: {:?}",
                    part.log,
                    part.epoch,
                    answer.map(|it| it.needs)
                );
            }
        }
        Ok(reply)
    }

    /// Like a connection, this waits some time for a link that is cut, and then gives up.
    async fn cross(&self, from: usize, to: usize, is_push: bool) -> Result<(), SendError> {
        self.travel().await;
        let deadline = self.now() + millis(self.between(0..5000));
        while !self.reaches(from, to) || (is_push && self.held_pushes.borrow().contains(&from)) {
            if self.now() >= deadline {
                return Err(SendError::Lost);
            }
            self.sleep(50..300).await;
        }
        if self.has_mishap() { Err(SendError::Lost) } else { Ok(()) }
    }
}
