//! gRPC over HTTP/2, with every byte in flight charged to its connection.
//!
//! tonic's own server cannot bound that memory: it reserves whatever length a peer announces, keeps
//! each stream's largest buffer for good, and copies every message once each way. So calls are framed
//! here, on the `h2` crate. A request passes through these files in turn:
//!
//! 1. `socket` reads bytes only once `meter` has charged them to the connection.
//! 2. `h2` sorts the frames into calls, and `backlog` holds each call's unread bytes.
//! 3. `inbound` cuts a call's bytes into messages, and `items` prices decoding them.
//! 4. The handler answers through `outbound`. It passes calls without records to tonic, in `relay`.

mod backlog;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gzip;
mod head;
mod inbound;
mod items;
mod meter;
mod outbound;
mod relay;
mod socket;

use std::future::poll_fn;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use h2::server::Builder;
use h2::{Ping, PingPong};
use http::request::Parts;
use tidelog_proto::framing::{FRAME_BYTES, WINDOW_BYTES};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tonic::Status;

pub use inbound::{Inbound, Message, decode};
pub use outbound::Outbound;
pub use relay::relay;

use crate::net::{Connection, Shared};
use backlog::Backlogs;
use head::CallOptions;
use meter::ConnectionCharges;
use socket::MeteredSocket;

/// A stream reads its next reply once less than this waits to be sent.
const SEND_BUFFER_BYTES: usize = 3 << 19;
const STREAMS_PER_CONNECTION: u32 = 1024;
/// How many calls may be cancelled before they are accepted. Reading pauses regularly so that calls
/// are accepted, and one read cannot hold this many.
const MAX_CANCELLED_CALLS: usize = 8192;
const HEADER_BYTES: u32 = 16 << 10;
/// A peer that has not logged in gets GOAWAY after this many calls, and is closed after twice as many.
const MAX_ANONYMOUS_CALLS: usize = 32;

pub trait Handler: Clone + Send + Sync + 'static {
    /// Answers one call. The future is dropped if the client gives up, or at the call's deadline.
    fn answer(
        &self,
        head: Parts,
        inbound: Inbound,
        outbound: &Outbound,
    ) -> impl Future<Output = Result<(), Status>> + Send;
}

/// Serves one connection until it ends, or until the broker stops and its calls are answered.
pub async fn serve(
    socket: Connection,
    shared: &Shared,
    handler: impl Handler,
) -> Result<(), h2::Error> {
    let (settings, peer) = (shared.settings(), socket.peer.clone());
    let charges = ConnectionCharges::new(peer.requests.clone(), settings.limits.request_bytes);
    let handshake = Builder::new()
        .max_frame_size(FRAME_BYTES)
        .initial_window_size(WINDOW_BYTES)
        .initial_connection_window_size(2 * WINDOW_BYTES)
        .max_send_buffer_size(SEND_BUFFER_BYTES)
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .max_pending_accept_reset_streams(MAX_CANCELLED_CALLS)
        .max_header_list_size(HEADER_BYTES)
        .handshake::<_, Bytes>(MeteredSocket::new(socket, charges.clone()));
    let Some(connection) = shared.stop.run_until_cancelled(Box::pin(handshake)).await else {
        return Ok(());
    };
    let mut connection = connection?;
    let pings = connection.ping_pong().expect("nothing else takes the pings");
    let mut alive = std::pin::pin!(keep_alive(pings, settings.grpc.idle_timeout));
    let mut stop = std::pin::pin!(shared.stop.cancelled());
    // An anonymous peer gets GOAWAY well before the login timeout, so no health check is cut off.
    let mut login_grace = std::pin::pin!(sleep(settings.auth.login_timeout / 2));
    let (mut calls, mut answered, mut is_stopping) = (JoinSet::new(), 0, false);
    let mut backlogs = Backlogs::default();
    loop {
        let accept = poll_fn(|context| {
            let accepted = connection.poll_accept(context);
            if accepted.is_pending() && charges.resume() {
                backlogs.collect_frames();
                context.waker().wake_by_ref();
            }
            accepted
        });
        let must_stop = tokio::select! {
            accepted = accept => {
                let Some((request, respond)) = accepted.transpose()? else { return Ok(()) };
                let (mut head, body) = request.into_parts();
                let call_charges = charges.accept(body.stream_id().as_u32());
                let outbound = Outbound::new(peer.replies.clone(), respond);
                match CallOptions::take(&mut head) {
                    Ok(options) => {
                        let (path, backlog) = (head.uri.path(), backlogs.add(body));
                        let inbound = Inbound::new(peer.clone(), call_charges, path, &options, backlog);
                        calls.spawn(call(handler.clone(), head, options, inbound, outbound))
                    }
                    // A rejection is a task too, so that it counts towards `MAX_ANONYMOUS_CALLS`.
                    Err(response) => calls.spawn(async move { outbound.open_with(response, true) }),
                };
                false
            }
            Some(_) = calls.join_next() => {
                answered += 1;
                if peer.status.needs_login() && answered >= 2 * MAX_ANONYMOUS_CALLS {
                    return Ok(());
                }
                // Nothing more can be read from an anonymous peer that has announced too much.
                peer.status.needs_login() && (answered >= MAX_ANONYMOUS_CALLS || !peer.requests.try_grant())
            }
            () = &mut login_grace, if !is_stopping && peer.status.needs_login() => peer.status.needs_login(),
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

/// Returns once the peer has stopped answering pings.
async fn keep_alive(mut pings: PingPong, idle_timeout: Duration) {
    loop {
        sleep(idle_timeout / 3).await;
        if timeout(idle_timeout, pings.ping(Ping::opaque())).await.is_err() {
            return;
        }
    }
}
