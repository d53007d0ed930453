//! Unary calls, which are retried until their deadline while the broker is unreachable. In a
//! cluster, the next attempt goes to another node if this one has failed.

use std::sync::Arc;

use tokio::time::{Instant, sleep_until, timeout_at};
use tonic::{Response, Status};

use crate::backoff::Backoff;
use crate::cluster::NODE_IS_LOST;
use crate::transport::{Effect, Transport};
use crate::{Client, Error, ErrorKind, Result, Retry};

impl Client {
    /// Makes a call with `send`, and repeats it for as long as a retry is safe and may succeed.
    pub(crate) async fn call<R: Clone, T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        effect: Effect,
        request: R,
        send: impl Fn(&Transport, R) -> F,
    ) -> Result<T> {
        let deadline = Instant::now() + self.timeout();
        let (mut backoff, mut may_have_happened) = (Backoff::default(), false);
        let mut last_failure = None;
        loop {
            let transport = self.transport();
            let attempt = self.attempt(&transport, effect, send(&transport, request.clone()));
            let outcome = match effect {
                Effect::WritesSlowly => Ok(attempt.await),
                _ => timeout_at(deadline, attempt).await,
            };
            let error = match outcome {
                Ok(Ok(reply)) => return Ok(reply),
                Ok(Err(error)) => error,
                Err(_) => with_cause(last_failure, transport.timed_out(effect, self.timeout())),
            };
            let may_help = match error.kind() {
                ErrorKind::Unavailable | ErrorKind::TransactionPending => true,
                ErrorKind::OutcomeUnknown => matches!(effect, Effect::Reads | Effect::Overwrites),
                _ => false,
            };
            let again_at = Instant::now() + backoff.next_delay_up_to(self.max_backoff());
            if !may_help || again_at >= deadline {
                return Err(if may_have_happened { in_doubt(error) } else { error });
            }
            may_have_happened |= effect != Effect::Reads && error.retry() == Retry::MayDuplicate;
            last_failure = Some(error);
            sleep_until(again_at).await;
        }
    }

    /// Awaits one attempt at a call on `transport`, unless its node is lost first.
    pub(crate) async fn attempt<T>(
        &self,
        transport: &Transport,
        effect: Effect,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T> {
        let lost = async {
            match self.cluster() {
                Some(cluster) => cluster.until_lost(Arc::clone(&transport.address)).await,
                None => std::future::pending().await,
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = call => outcome,
            () = lost => return Err(transport.unanswered(effect, NODE_IS_LOST)),
        };
        outcome.map(Response::into_inner).map_err(|status| self.failed(transport, effect, &status))
    }

    fn failed(&self, transport: &Transport, effect: Effect, status: &Status) -> Error {
        match tidelog_proto::from_status(status) {
            Some(refusal) => self.report_refusal(&refusal),
            None => self.report_failure(transport),
        }
        transport.error(effect, status)
    }
}

/// The deadline may cut a retry short. The failure before it then tells what is really wrong.
fn with_cause(last_failure: Option<Error>, timeout: Error) -> Error {
    match last_failure {
        Some(failure) => timeout.kind().because(format!("{timeout}; before that: {failure}")),
        None => timeout,
    }
}

/// Converts `error` for a request whose earlier attempt may have succeeded.
pub(crate) fn in_doubt(error: Error) -> Error {
    // If the transaction was aborted, the earlier attempt does not count either.
    if error.retry() == Retry::MayDuplicate || error.kind() == ErrorKind::TransactionAborted {
        return error;
    }
    ErrorKind::OutcomeUnknown
        .because(format!("an earlier attempt may have been stored, and then: {error}"))
}

/// Unwraps a field that the API promises, but that protobuf cannot make required.
pub(crate) fn required<T>(field: Option<T>, name: &str) -> Result<T> {
    field.ok_or_else(|| ErrorKind::Internal.because(format!("the broker's reply has no {name}")))
}

/// Converts a timeout to the milliseconds of a request, in which 0 would ask for the default.
pub(crate) fn timeout_ms(timeout: std::time::Duration) -> u32 {
    u32::try_from(timeout.as_millis()).unwrap_or(u32::MAX).max(1)
}

/// Makes a call of one of the transport's services: `call!(client, Reads, admin.get_topic(request))`.
macro_rules! call {
    ($client:expr, $effect:ident, $service:ident.$method:ident($request:expr)) => {
        $client.call($crate::transport::Effect::$effect, $request, |transport, request| {
            let mut service = transport.$service();
            async move { service.$method(request).await }
        })
    };
}
pub(crate) use call;
