//! Runs an engine against the broker.
//!
//! A [`Session`] reads, and commits at intervals. What it holds in memory is ahead of what is committed, so
//! when a commit fails or a partition is lost, the whole session is dropped. The next one begins at the
//! bookmarks, with the state from the changelogs.

mod finish;
mod ledger;
mod options;
mod plan;
mod restore;
mod session;
mod silence;
mod throttle;
mod topics;
mod writer;

use std::pin::pin;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::FutureExt;

pub use options::Options;

use super::Summary;
use super::input::InputReader;
use crate::backoff::Backoff;
use crate::{Client, Error, ErrorKind, Result, Retry, Timestamp};
use plan::Plan;
use session::Session;
use tidelog_streams::engine::Topology;

pub async fn run(
    client: &Client,
    topology: Arc<Topology>,
    readers: Vec<InputReader>,
    options: Options,
    stop: impl Future<Output = ()>,
) -> Result<Summary> {
    let (mut stop, mut summary) = (pin!(stop.fuse()), Summary::default());
    let plan = tokio::select! {
        plan = Plan::make(client, topology, readers, options) => plan?,
        () = &mut stop => return Ok(summary),
    };
    let mut backoff = Backoff::default();
    loop {
        let before = summary;
        let session = tokio::select! {
            session = Session::start(&plan) => session,
            () = &mut stop => return Ok(summary),
        };
        let error = match async { session?.run(stop.as_mut(), &mut summary).await }.await {
            Ok(()) => return Ok(summary),
            Err(error) => error,
        };
        if !plan.can_outlast(&error) || futures_util::future::FusedFuture::is_terminated(&*stop) {
            return Err(error);
        }
        plan.options.trouble(&error);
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
    /// Whether to begin a new session after `error`. Without a group there is nowhere to begin from.
    fn can_outlast(&self, error: &Error) -> bool {
        use ErrorKind::*;
        let may_pass = match error.kind() {
            TransactionAborted | OutcomeUnknown | PartitionLost | UnknownProducer => true,
            Unavailable => self.ends.is_none(),
            _ => error.retry() == Retry::Safe,
        };
        may_pass && self.options.group.is_some()
    }
}

fn now() -> i64 {
    Timestamp::from(SystemTime::now()).0
}
