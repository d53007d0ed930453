//! The HTTP listener: the JSON API of `openapi.yaml`, the console, health checks and metrics. It
//! decodes, calls the broker, and encodes.

mod accounts;
mod console;
mod cursor;
mod events;
mod fetch;
mod front;
mod groups;
mod lag;
mod latest;
mod media_type;
mod metrics;
mod new_records;
mod origin;
mod outages;
mod overview;
mod page;
mod position;
mod produce;
mod read_query;
mod reader;
mod reply;
mod request;
mod routes;
mod seek;
mod session;
mod socket;
mod strict;
mod topics;
mod transactions;
mod websocket;

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::sync::Arc;

use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::net::{self, Authenticator, Connection, Shared};
use front::{Front, Site};
use tidelog_broker::meters::Listener;

/// The most that a connection buffers each way, and so the longest head of a request.
const BUFFER_BYTES: usize = 32 << 10;

/// How many threads read records at once. Each thread keeps a heap of its own, which no pool counts,
/// so their number must not grow with the number of readers.
fn read_threads() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get).clamp(4, 16)
}

/// Serves until the broker stops, and the requests in progress are answered.
pub async fn serve(shared: Shared, listener: TcpListener) {
    let site = Arc::new(Site {
        shared: shared.clone(),
        routes: routes::all(),
        sockets: Arc::new(Semaphore::new(websocket::MAX_SOCKETS)),
        surveys: Arc::new(Semaphore::new(1)),
        reads: Arc::new(Semaphore::new(read_threads())),
        filtered_reads: Arc::new(Semaphore::new(read_threads())),
    });
    let serve = Box::new(move |socket, authenticator| {
        converse(site.clone(), socket, authenticator).boxed()
    });
    net::accept(shared, Listener::Http, listener, serve).await.join_all().await;
}

async fn converse(site: Arc<Site>, socket: Connection, authenticator: Authenticator) {
    let (peer, stop) = (socket.peer.clone(), site.shared.stop.clone());
    let idle_timeout = site.shared.settings().http.idle_timeout;
    let front =
        Arc::new(Front { site, authenticator, peer: peer.clone(), has_unread_body: false.into() });
    let service =
        service_fn(move |request| front.clone().answer(request).map(Ok::<_, Infallible>).boxed());
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(idle_timeout)
        .max_buf_size(BUFFER_BYTES)
        // Otherwise a reply is copied, and its memory is no longer charged.
        .writev(true)
        .serve_connection(TokioIo::new(socket), service)
        .with_upgrades();
    let mut connection = std::pin::pin!(connection);
    let outcome = match stop.run_until_cancelled(connection.as_mut()).await {
        Some(outcome) => outcome,
        None => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = outcome {
        tracing::debug!(peer = %peer.status.address, %error, "an HTTP connection broke");
    }
}
