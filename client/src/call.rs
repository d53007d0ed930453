//! Unary calls, which wait for a broker that is away until their deadline.

use tokio::time::{Instant, sleep_until, timeout_at};
use tonic::{Response, Status};

use crate::backoff::Backoff;
use crate::transport::{Effect, Transport};
use crate::{Client, Error, ErrorKind, Result, Retry};

impl Client {
    /// Makes a call with `send`, and again for as long as it is safe and may help.
    pub(crate) async fn call<R: Clone, T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        effect: Effect,
        request: R,
        send: impl Fn(&Transport, R) -> F,
    ) -> Result<T> {
        let (transport, deadline) = (self.transport(), Instant::now() + self.timeout());
        let (mut backoff, mut may_have_happened) = (Backoff::default(), false);
        loop {
            let attempt = transport.call(effect, send(transport, request.clone()));
            let outcome = match effect {
                Effect::WritesSlowly => Ok(attempt.await),
                _ => timeout_at(deadline, attempt).await,
            };
            let error = match outcome {
                Ok(Ok(reply)) => return Ok(reply),
                Ok(Err(error)) => error,
                Err(_) => transport.timed_out(effect, self.timeout()),
            };
            let may_help = match error.kind() {
                ErrorKind::Unavailable | ErrorKind::TransactionPending => true,
                ErrorKind::OutcomeUnknown => matches!(effect, Effect::Reads | Effect::Overwrites),
                _ => false,
            };
            let again_at = Instant::now() + backoff.next_delay();
            if !may_help || again_at >= deadline {
                return Err(if may_have_happened { in_doubt(error) } else { error });
            }
            may_have_happened |= effect != Effect::Reads && error.retry() == Retry::MayDuplicate;
            sleep_until(again_at).await;
        }
    }
}

/// What `error` means after an earlier attempt that may have succeeded.
pub(crate) fn in_doubt(error: Error) -> Error {
    // In an aborted transaction, no attempt counts.
    if error.retry() == Retry::MayDuplicate || error.kind() == ErrorKind::TransactionAborted {
        return error;
    }
    ErrorKind::OutcomeUnknown
        .because(format!("an earlier attempt may have been stored, and then: {error}"))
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
