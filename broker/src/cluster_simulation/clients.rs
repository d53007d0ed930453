//! What all clients share: finding a node, making a call on it, and trying again.

use std::rc::Rc;
use std::time::Duration;

use tidelog_protocol::{Error, ErrorKind, Result};
use tidelog_storage::log::LogId;

use super::world::{PATIENCE, World, note};
use crate::access::Access;

/// Whether the same request may succeed later, or on another node.
pub fn is_passing(error: &Error) -> bool {
    use ErrorKind::*;
    // A node that is behind with the metadata may not know a topic or a partition yet.
    [
        Unavailable,
        OutcomeUnknown,
        DiskFull,
        Corrupt,
        EarlierBatchRefused,
        TransactionPending,
        TopicNotFound,
        PartitionNotFound,
    ]
    .contains(&error.kind())
}

impl World {
    /// Runs a client's request on a node.
    pub async fn call<T: 'static, F>(
        &self,
        machine: usize,
        request: impl FnOnce(Access) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + 'static,
    {
        self.sleep(1..3).await;
        let refused = || ErrorKind::Unavailable.because("the node does not serve");
        let process = self.port(machine).ok_or_else(refused)?.process;
        let answer =
            self.spawn_in(process, request(self.access(machine).ok_or_else(refused)?)).await;
        let answer =
            answer.ok_or_else(|| ErrorKind::OutcomeUnknown.because("the connection broke"))?;
        answer.inspect_err(|error| self.model.borrow().check_error(error))
    }

    /// Gives up on a call that takes long, or loses its answer. The node goes on with it all the same.
    pub async fn impatiently<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let answer = tokio::select! {
            biased;
            answer = call => Some(answer),
            () = self.sleep(500..2500) => None,
        };
        let answer = answer.filter(|_| !self.has_mishap());
        answer.unwrap_or_else(|| Err(ErrorKind::OutcomeUnknown.because("the client got no answer")))
    }

    /// Repeats `attempt` while its error is one that passes. That must not go on long after the faults.
    pub async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        what: &str,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let mut deadline = Duration::ZERO;
        loop {
            if !self.is_healed.get() || deadline.is_zero() {
                deadline = self.now() + PATIENCE;
            }
            let outcome = attempt().await;
            note!(
                self,
                "  {what}: {:?}",
                outcome.as_ref().map(drop).map_err(|it| (it.kind(), it.to_string()))
            );
            match outcome {
                Err(error) if is_passing(&error) => {
                    assert!(self.now() < deadline, "11: no progress with {what}: {error}");
                }
                outcome => return outcome,
            }
            self.sleep(20..300).await;
        }
    }

    /// The machine that some node takes for the leader of `log`, which it may no longer be.
    pub fn supposed_leader(&self, log: LogId) -> usize {
        let asked = self.any_machine();
        let leader = self.broker(asked).and_then(|it| it.cluster()?.leader_of(log).ok());
        leader.and_then(|node| self.machine_of(node)).unwrap_or(asked)
    }

    /// Waits a little, and then picks a partition for a client's next step, unless the run is ending.
    pub async fn next_log(self: &Rc<Self>) -> Option<LogId> {
        self.sleep(1..300).await;
        (!self.is_healed.get()).then(|| self.pick(&self.logs()))
    }
}
