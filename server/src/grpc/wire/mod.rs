//! gRPC over HTTP/2, with every byte in flight charged to its connection.
//!
//! A general server cannot bound that: it reserves whatever length a peer announces, keeps each
//! stream's largest buffer for good, and copies every message once each way. So calls are framed
//! here, on the `h2` crate. Those that carry no records are then handed to tonic.

mod backlog;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gate;
mod gzip;
mod head;
mod inbound;
mod meter;
mod outbound;
mod relay;
mod shape;

use std::future::poll_fn;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use h2::server::Builder;
use h2::{Ping, PingPong};
use http::request::Parts;
use tidelog_proto::framing::{FRAME_BYTES, PREFIX_LEN, WINDOW_BYTES};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tonic::Status;

pub use inbound::{Inbound, Message, decode};
pub use outbound::Outbound;
pub use relay::relay;

use crate::net::{Connection, Shared};
use backlog::Backlogs;
use gate::Gate;
use head::CallOptions;
use meter::Ledger;

/// A stream reads its next reply once less than this waits to be sent.
const SEND_BUFFER_BYTES: usize = 3 << 19;
const STREAMS_PER_CONNECTION: u32 = 1024;
/// How many calls may be cancelled before they have been taken up. Reading pauses for them to be
/// taken up, so this is more than one read can hold.
const MAX_CANCELLED_CALLS: usize = 8192;
const HEADER_BYTES: u32 = 16 << 10;
/// How many calls a peer gets answered without logging in, before it is asked to go. At twice this
/// many it is closed.
const STRANGERS_CALLS: usize = 32;

pub trait Handler: Clone + Send + Sync + 'static {
    /// Answers one call. It is dropped if the client gives up, or at the call's deadline.
    fn answer(
        &self,
        head: Parts,
        inbound: Inbound,
        outbound: &Outbound,
    ) -> impl Future<Output = Result<(), Status>> + Send;
}

/// Serves one connection until it ends, or until the broker stops and its calls are answered.
pub async fn serve(socket: Connection, shared: Shared, handler: impl Handler) {
    let peer = socket.peer.clone();
    let served = peer.status.closed.run_until_cancelled(converse(socket, &shared, handler)).await;
    if let Some(Err(error)) = served {
        tracing::debug!(peer = %peer.status.address, %error, "a gRPC connection broke");
    }
}

async fn converse(
    socket: Connection,
    shared: &Shared,
    handler: impl Handler,
) -> Result<(), h2::Error> {
    let (settings, peer) = (shared.settings(), socket.peer.clone());
    let ledger = Ledger::new(peer.requests.clone(), settings.limits.request_bytes);
    let handshake = Builder::new()
        .max_frame_size(FRAME_BYTES)
        .initial_window_size(WINDOW_BYTES)
        .initial_connection_window_size(2 * WINDOW_BYTES)
        .max_send_buffer_size(SEND_BUFFER_BYTES)
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .max_pending_accept_reset_streams(MAX_CANCELLED_CALLS)
        .max_header_list_size(HEADER_BYTES)
        .handshake::<_, Bytes>(Gate::new(socket, ledger.clone()));
    let Some(connection) = shared.stop.run_until_cancelled(Box::pin(handshake)).await else {
        return Ok(());
    };
    let mut connection = connection?;
    let pings = connection.ping_pong().expect("it has not been taken");
    let mut alive = std::pin::pin!(keep_alive(pings, settings.grpc.idle_timeout));
    let mut stop = std::pin::pin!(shared.stop.cancelled());
    // A stranger is asked to go well before it is closed, so that no health check is cut off.
    let mut welcome = std::pin::pin!(sleep(settings.auth.login_timeout / 2));
    let (mut calls, mut answered, mut is_stopping) = (JoinSet::new(), 0, false);
    let mut backlogs = Backlogs::default();
    loop {
        let accept = poll_fn(|context| {
            let accepted = connection.poll_accept(context);
            if accepted.is_pending() && ledger.resume() {
                backlogs.collect_frames();
                context.waker().wake_by_ref();
            }
            accepted
        });
        let must_stop = tokio::select! {
            accepted = accept => {
                let Some((request, respond)) = accepted.transpose()? else { return Ok(()) };
                let (mut head, body) = request.into_parts();
                let entry = ledger.accept(body.stream_id().as_u32());
                let outbound = Outbound::new(peer.replies.clone(), respond);
                match CallOptions::take(&mut head) {
                    Ok(options) => {
                        let (path, backlog) = (head.uri.path(), backlogs.add(body));
                        let inbound = Inbound::new(peer.clone(), entry, path, &options, backlog);
                        calls.spawn(call(handler.clone(), head, options, inbound, outbound))
                    }
                    // It is a task too, so that it counts among the calls that a stranger may make.
                    Err(why) => calls.spawn(async move { outbound.open_with(why.into_response(), true) }),
                };
                false
            }
            Some(_) = calls.join_next() => {
                answered += 1;
                if peer.status.needs_login() && answered >= 2 * STRANGERS_CALLS {
                    return Ok(());
                }
                // Nothing more can be read from a stranger who has announced too much.
                peer.status.needs_login() && (answered >= STRANGERS_CALLS || !peer.requests.try_grant())
            }
            () = &mut welcome, if !is_stopping && peer.status.needs_login() => peer.status.needs_login(),
            () = &mut stop, if !is_stopping => true,
            () = &mut alive => return Ok(()),
        };
        if must_stop && !std::mem::replace(&mut is_stopping, true) {
            connection.graceful_shutdown();
        }
    }
}

async fn call(
    handler: impl Handler,
    head: Parts,
    options: CallOptions,
    inbound: Inbound,
    outbound: Outbound,
) {
    if outbound.abandoned().now_or_never().is_some() {
        return;
    }
    let deadline = async {
        match options.timeout {
            Some(Duration::ZERO) => {}
            Some(timeout) => sleep(timeout).await,
            None => std::future::pending().await,
        }
    };
    let outcome = tokio::select! {
        biased;
        () = deadline => Err(Status::deadline_exceeded("the call's grpc-timeout has passed")),
        outcome = handler.answer(head, inbound, &outbound) => outcome,
        () = outbound.abandoned() => return,
    };
    outbound.finish(outcome);
}

/// Ends when the peer has stopped answering pings.
async fn keep_alive(mut pings: PingPong, patience: Duration) {
    loop {
        sleep(patience / 3).await;
        if timeout(patience, pings.ping(Ping::opaque())).await.is_err() {
            return;
        }
    }
}
