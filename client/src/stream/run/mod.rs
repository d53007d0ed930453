//! Runs a job's engine against the broker.
//!
//! An [`Attempt`] reads records into the engine, and commits at intervals. The engine's memory is
//! ahead of what is committed, so when a commit fails or a partition is lost, the whole attempt is
//! dropped. The next attempt starts at the bookmarks, with the state from the changelogs.

mod attempt;
mod bookmarks;
mod finish;
mod idle;
mod options;
mod plan;
mod restore;
mod throttle;
mod topics;
mod writer;

use std::pin::pin;

use futures_util::future::{FusedFuture, FutureExt};

pub use options::Options;
pub use plan::Plan;

use super::Summary;
use crate::backoff::Backoff;
use crate::{Error, ErrorKind, Result, Retry};
use attempt::Attempt;

/// Runs a job until it ends, fails or is stopped. The plan is a future because making it calls the
/// broker, and `stop` must be able to interrupt that.
pub async fn run(
    plan: impl Future<Output = Result<Plan>>,
    stop: impl Future<Output = ()>,
) -> Result<Summary> {
    let (mut stop, mut summary) = (pin!(stop.fuse()), Summary::default());
    let plan = tokio::select! {
        plan = plan => plan?,
        () = &mut stop => return Ok(summary),
    };
    let mut backoff = Backoff::default();
    loop {
        let before = summary;
        let attempt = tokio::select! {
            attempt = Attempt::start(&plan) => attempt,
            () = &mut stop => return Ok(summary),
        };
        let error = match async { attempt?.run(stop.as_mut(), &mut summary).await }.await {
            Ok(()) => return Ok(summary),
            Err(error) => error,
        };
        if !plan.can_retry_after(&error) || stop.is_terminated() {
            return Err(error);
        }
        plan.options.report(&error);
        if summary != before {
            backoff = Backoff::default();
        }
        tokio::select! {
            () = tokio::time::sleep(backoff.next_delay()) => {}
            () = &mut stop => return Ok(summary),
        }
    }
}

impl Plan {
    /// Whether to start another attempt after `error`. A job without a group has no bookmarks to
    /// start from.
    fn can_retry_after(&self, error: &Error) -> bool {
        use ErrorKind::*;
        let is_transient = match error.kind() {
            TransactionAborted | OutcomeUnknown | PartitionLost | UnknownProducer => true,
            Unavailable => self.ends.is_none(),
            _ => error.retry() == Retry::Safe,
        };
        is_transient && self.options.group.is_some()
    }
}
