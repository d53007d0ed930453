//! Calls from one node to another, and finding the node that leads a log.

use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidelog_protocol::{Error, ErrorKind, Missing, Result};
use tidelog_replication::NodeId;
use tidelog_storage::log::LogId;

use super::Cluster;
use super::platform::{Lane, Message, SendError};

/// How long a call waits for its log to have a leader. An election takes less.
const LEADER_PATIENCE: Duration = Duration::from_secs(4);
const RETRY_PAUSE: Duration = Duration::from_millis(25);
/// How long a node that is behind with the metadata keeps a call waiting.
const METADATA_PATIENCE: Duration = Duration::from_secs(2);
/// Most messages fit in this many bytes.
const MIN_CAPACITY: usize = 256;

/// A type of request between nodes. Whoever makes such requests defines the type, and `peer` lists them.
pub trait Call: Serialize + DeserializeOwned + Send + Sync {
    const NAME: &'static str;
    const LANE: Lane = Lane::Forwarding;
    /// Whether making the call twice does no more than making it once.
    const IS_REPEATABLE: bool = true;
    const TIMEOUT: Duration = Duration::from_secs(30);
    type Reply: Serialize + DeserializeOwned + Send + 'static;

    /// About how large the call is once it is encoded, if that is large.
    fn size_hint(&self) -> usize {
        0
    }
}

/// Encodes as MessagePack with the fields' names, so that a later release can add fields.
pub fn encode(value: &impl Serialize) -> Bytes {
    encode_with_capacity(value, 0)
}

fn encode_with_capacity(value: &impl Serialize, capacity: usize) -> Bytes {
    let mut bytes = Vec::with_capacity(capacity.max(MIN_CAPACITY));
    rmp_serde::encode::write_named(&mut bytes, value).expect("these types can always be encoded");
    bytes.into()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(|why| {
        ErrorKind::Internal.because(format!("a node's message is not understood: {why}"))
    })
}

impl Message {
    pub fn of<C: Call>(call: &C, version: u64) -> Message {
        Message {
            name: C::NAME.to_owned(),
            version,
            body: encode_with_capacity(call, call.size_hint()),
        }
    }

    /// Decodes the call, has `handle` answer it, and encodes the reply.
    pub async fn answer<C: Call, F>(self, handle: impl FnOnce(C) -> F) -> Bytes
    where
        F: Future<Output = Result<C::Reply>>,
    {
        let call = decode(&self.body);
        drop(self);
        encode(&match call {
            Ok(call) => handle(call).await,
            Err(error) => Err(error),
        })
    }
}

/// The reply to a call of any type that has failed with `error`.
pub fn refusal(error: Error) -> Bytes {
    encode(&Err::<(), _>(error))
}

impl SendError {
    /// The error for whoever made the call. `peer` is what it calls the other node.
    pub fn explain(self, peer: &str, is_repeatable: bool) -> Error {
        match self {
            SendError::Lost if !is_repeatable => ErrorKind::OutcomeUnknown.because(format!(
                "{peer} did not answer, so the request may or may not have taken effect"
            )),
            _ => Missing::Leadership.because(format!("{peer} cannot be reached")),
        }
    }
}

impl Cluster {
    /// Sends `call` at once. The wait for its reply ends early if the node is found to be down.
    pub fn call<C: Call>(&self, to: NodeId, call: &C) -> BoxFuture<'static, Result<C::Reply>> {
        let version = if C::LANE == Lane::Forwarding { self.metadata().version } else { 0 };
        let sent = self.send(to, C::LANE, Message::of(call, version), C::TIMEOUT);
        let decode_reply = move |reply: Result<Bytes, SendError>| {
            decode(&reply.map_err(|it| it.explain(&format!("node {to}"), C::IS_REPEATABLE))?)?
        };
        sent.map(decode_reply).boxed()
    }

    pub(super) fn send(
        &self,
        to: NodeId,
        lane: Lane,
        message: Message,
        timeout: Duration,
    ) -> BoxFuture<'static, Result<Bytes, SendError>> {
        let metadata = self.metadata();
        let Some(node) = metadata.nodes.get(&to) else {
            return std::future::ready(Err(SendError::NotSent)).boxed();
        };
        let (reply, expired) =
            (self.platform.send(to, &node.peer, lane, message), self.platform.sleep(timeout));
        let (current, incarnation) = (self.current.clone(), node.incarnation);
        async move {
            // A node that is stopping still answers what it has been asked.
            let is_lost = current.wait_for(|now| {
                let node = now.nodes.get(&to).filter(|it| it.incarnation == incarnation);
                node.is_none_or(|it| it.state == tidelog_replication::NodeState::Down)
            });
            tokio::select! {
                biased;
                reply = reply => reply,
                () = expired => Err(SendError::Lost),
                _ = is_lost, if lane != Lane::Control => Err(SendError::Lost),
            }
        }
        .boxed()
    }

    /// What messages call a log.
    pub(super) fn name_of(&self, log: LogId) -> String {
        self.storage.replica(log).map_or_else(|| format!("log {log}"), |it| it.name.to_string())
    }

    /// The node that leads `log`, or why none does.
    pub fn leader_of(&self, log: LogId) -> Result<NodeId> {
        let metadata = self.metadata();
        let state = metadata.partition(log);
        state.and_then(|it| it.leader).ok_or_else(|| {
            let what = self.name_of(log);
            let nodes = super::list_nodes(state.into_iter().flat_map(|it| &it.replicas));
            Missing::Leadership.because(format!(
                "{what} has no leader: none of its copies, on {nodes}, is both up and complete; see `tidelog cluster status`"
            ))
        })
    }

    /// Makes `call` on the leader of `log`, or runs `here` if that is this node. It waits out a change
    /// of leader.
    pub async fn on_leader<C: Call, F>(
        &self,
        log: LogId,
        call: &C,
        here: impl Fn() -> F,
    ) -> Result<C::Reply>
    where
        F: Future<Output = Result<C::Reply>>,
    {
        let deadline = self.elapsed() + LEADER_PATIENCE;
        loop {
            let outcome = match self.leader_of(log) {
                Ok(leader) if leader == self.id => here().await,
                Ok(leader) => self.call(leader, call).await,
                Err(error) => Err(error),
            };
            match &outcome {
                Err(error)
                    if error.missing() == Some(Missing::Leadership)
                        && self.elapsed() < deadline =>
                {
                    self.check_in_touch()?
                }
                _ => return outcome,
            }
            self.sleep(RETRY_PAUSE).await;
        }
    }

    /// Waits until this node acts on `version` of the metadata, or a later one.
    pub async fn catch_up(&self, version: u64) -> Result<()> {
        if self.metadata().version >= version {
            return Ok(());
        }
        let caught_up =
            self.within(METADATA_PATIENCE, self.current.wait_for(|it| it.version >= version));
        caught_up.await.map(drop).ok_or_else(|| {
            Missing::Leadership
                .because(format!("node {} is behind with the cluster's metadata", self.id))
        })
    }
}
