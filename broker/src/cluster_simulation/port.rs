//! What a simulated node is given in place of sockets, timers and Raft.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tidelog_protocol::Result;
use tokio::sync::{mpsc, oneshot};

use super::executor::{ProcessId, Spawned};
use super::time::Time;
use crate::cluster::{
    Command, Consensus, Lane, Message, Metadata, NodeId, Outcome, Platform, Quorum, SendError,
    Watch,
};

pub struct Port {
    pub machine: usize,
    pub process: ProcessId,
    pub time: Time,
    pub spawned: Spawned,
    pub requests: mpsc::UnboundedSender<Request>,
    /// The metadata as far as the node has learnt it.
    pub learnt: Watch<Arc<Metadata>>,
    pub is_controller: AtomicBool,
}

/// What a node asks of the world outside.
pub enum Request {
    Send(Envelope, oneshot::Sender<Result<Bytes, SendError>>),
    Propose(usize, Command, oneshot::Sender<Result<Outcome>>),
}

/// A message on its way between two machines.
#[derive(Clone)]
pub struct Envelope {
    pub from: usize,
    pub to: usize,
    /// The node that the sender expects to find there.
    pub node: NodeId,
    pub lane: Lane,
    pub message: Message,
}

impl Port {
    fn ask<T: Send + 'static>(
        &self,
        request: impl FnOnce(oneshot::Sender<T>) -> Request,
    ) -> BoxFuture<'static, T> {
        let (sender, answer) = oneshot::channel();
        // A task may still send as it is dropped, when a run that has failed is taken down.
        if self.requests.send(request(sender)).is_err() {
            return std::future::pending().boxed();
        }
        answer.map(|answer| answer.expect("every request is answered")).boxed()
    }
}

impl Platform for Port {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.spawned.lock().push((self.process, task));
    }

    fn sleep(&self, time: Duration) -> BoxFuture<'static, ()> {
        self.time.sleep(time).boxed()
    }

    fn send(
        &self,
        node: NodeId,
        address: &str,
        lane: Lane,
        message: Message,
    ) -> BoxFuture<'static, Result<Bytes, SendError>> {
        let to = address.parse().expect("an address is a machine's number");
        self.ask(|reply| {
            Request::Send(Envelope { from: self.machine, to, node, lane, message }, reply)
        })
    }
}

impl Consensus for Port {
    fn metadata(&self) -> &Watch<Arc<Metadata>> {
        &self.learnt
    }

    fn propose(&self, command: Command) -> BoxFuture<'static, Result<Outcome>> {
        self.ask(|reply| Request::Propose(self.machine, command, reply))
    }

    fn is_controller(&self) -> bool {
        self.is_controller.load(Relaxed)
    }

    fn quorum(&self) -> Quorum {
        let metadata = self.learnt.get();
        let voters = metadata.nodes.keys().copied().filter(|id| !metadata.is_vacated(*id));
        Quorum { voters: voters.collect(), ..Quorum::default() }
    }

    fn notice_gone(&self, _: NodeId) {}
}
