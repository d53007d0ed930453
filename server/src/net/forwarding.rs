//! Carrying out a request on the node that runs its coordinator.
//!
//! Groups, transactions and queues each have one coordinator in a cluster, but a client may know only one node.
//! So a listener describes such a request as a [`Task`]. The task runs here if the coordinator is here.
//! Otherwise it is sent to the coordinator's node with the name of its caller, and that node checks the
//! rights, does the work and writes the audit line.

use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidelog_broker::access::{Access, Coordinator, ForwardedCaller};
use tidelog_broker::cluster::{Call, Message, decode, encode, refusal};
use tidelog_protocol::{ErrorKind, Result};

use super::{Peer, REQUEST_BYTES, Shared};

/// The longest that a task may wait for news. The coordinator's node does not learn that a client has
/// given up, so this bounds how long such a task stays.
pub const MAX_LONG_POLL: Duration = Duration::from_secs(30);

/// A request that only a coordinator's node can carry out. Each type needs a row in `forwarded`.
pub trait Task: Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &'static str;
    type Reply: Serialize + DeserializeOwned + Send + 'static;

    fn coordinator(&self) -> Coordinator;

    /// Whether the task may be sent again when its reply has been lost.
    fn is_repeatable(&self) -> bool;

    /// Runs on one of tokio's workers. Any memory that the task takes is charged to `peer`.
    fn run(
        self,
        shared: &Shared,
        access: &Access,
        peer: &Peer,
    ) -> impl Future<Output = Result<Self::Reply>> + Send;
}

#[derive(Serialize, Deserialize)]
struct Forwarded<T> {
    caller: ForwardedCaller,
    task: T,
}

impl<T: Task> Call for Forwarded<T> {
    const NAME: &str = T::NAME;
    const IS_REPEATABLE: bool = false;
    const TIMEOUT: Duration = MAX_LONG_POLL.saturating_mul(4);
    /// The tuple keeps an empty reply from being encoded like `None`.
    type Reply = Option<(T::Reply,)>;
}

/// Runs `task` on its coordinator's node, and waits out a change of that node.
pub async fn on_coordinator<T: Task>(
    task: T,
    shared: &Shared,
    access: &Access,
    peer: &Peer,
) -> Result<T::Reply> {
    let coordinator = task.coordinator();
    if access.has_coordinator(coordinator) {
        return task.run(shared, access, peer).await;
    }
    let call = Forwarded { caller: access.forwarded(), task };
    let send = || Box::pin(access.on_coordinator(coordinator, &call));
    let reply = match send().await {
        // The coordinator's node has most likely failed, and another is about to take over.
        Err(error) if error.kind() == ErrorKind::OutcomeUnknown && call.task.is_repeatable() => {
            send().await
        }
        outcome => outcome,
    };
    match reply? {
        Some((reply,)) => Ok(reply),
        None => Box::pin(call.task.run(shared, access, peer)).await,
    }
}

/// Answers a task that another node has sent. Its memory is charged as if its caller had a connection here.
pub async fn answer<T: Task>(shared: Shared, message: Message) -> Bytes {
    let (control, bytes) = (&shared.access_control, REQUEST_BYTES + message.body.len() as u64);
    let call =
        control.catch_up_with(&message).await.and_then(|()| decode::<Forwarded<T>>(&message.body));
    drop(message);
    let Forwarded { caller, task } = match call {
        Ok(call) => call,
        Err(error) => return refusal(error),
    };
    let access = control.for_peer(caller);
    let peer = Peer::new(&shared.pools, access.address(), false);
    // The bytes have arrived already. Waiting for them could deadlock two nodes that forward to each other.
    let _permit = peer.requests.charge(bytes);
    peer.requests.queue_for_grant();
    let run = async {
        access.check_coordinator(task.coordinator())?;
        task.run(&shared, &access, &peer).await.map(|reply| Some((reply,)))
    };
    let outcome = peer.status.closed.run_until_cancelled(run).await.unwrap_or_else(|| {
        let why = "the coordinator's node is short of memory, and has stopped waiting for the request's outcome";
        Err(ErrorKind::OutcomeUnknown.because(why))
    });
    let reply = encode(&outcome);
    let permit = peer.replies.charge(reply.len() as u64);
    peer.replies.queue_for_grant();
    permit.attach_to(reply)
}
