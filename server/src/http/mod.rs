//! The HTTP listener: the JSON API of `openapi.yaml`, the console, health checks and metrics. It
//! decodes, calls the broker, and encodes.

mod accounts;
mod cluster;
mod connection;
mod console;
mod coordinated;
mod cursor;
mod events;
mod fetch;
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
mod queues;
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

pub use coordinated::CoordinatorRequest;
pub use queues::QueueRequest;
pub use reader::ReadBookmarks;

use std::num::NonZeroUsize;
use std::sync::Arc;

use futures_util::FutureExt;
use tidelog_broker::meters::Listener;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::net::{self, Shared};
use connection::ListenerState;

/// How many threads read records at once. Each thread keeps a heap of its own, which no pool counts,
/// so their number must not grow with the number of readers.
fn read_threads() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get).clamp(4, 16)
}

/// Serves until the broker stops, and the requests in progress are answered.
pub async fn serve(shared: Shared, socket: TcpListener) {
    let listener = Arc::new(ListenerState {
        shared: shared.clone(),
        routes: routes::all(),
        sockets: Arc::new(Semaphore::new(websocket::MAX_SOCKETS)),

        reads: Arc::new(Semaphore::new(read_threads())),
        filtered_reads: Arc::new(Semaphore::new(read_threads())),
    });
    let serve = Box::new(move |socket, authenticator| {
        connection::serve(listener.clone(), socket, authenticator).boxed()
    });
    net::accept(shared, Listener::Http, socket, serve).await.join_all().await;
}
