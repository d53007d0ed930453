//! The Kafka listener: it decodes, calls the broker, and encodes.
//!
//! `frame` cuts a connection's bytes into requests, `connection` keeps them in order, and `dispatch`
//! checks each against its `schema` and hands it to its handler in `api`.
//!
//! Kafka's clients go to leaders and coordinators themselves, as `nodes` describes them. So a request that
//! has come to the wrong node is refused with a code that makes its client look again.

mod api;
mod call;
mod connection;
mod dispatch;
mod error;
mod fetch_session;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod nodes;
mod order;
mod sasl;
mod schema;
mod settings;
mod starts;

pub use api::AbortTransaction;

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures_util::FutureExt;
use tidelog_broker::meters;
use tokio::net::TcpListener;
use uuid::Uuid;

use crate::net::{self, Shared};
use call::Endpoint;
use starts::GivenStarts;

pub struct Listener {
    pub socket: TcpListener,
    /// The address that clients are told to use. The default is the one they connected to.
    pub advertised: Option<(String, u16)>,
    pub cluster: Uuid,
}

/// Serves until the broker stops, and the requests in progress are answered.
pub async fn serve(shared: Shared, Listener { socket, advertised, cluster }: Listener) {
    let cluster_id = BASE64_URL_SAFE_NO_PAD.encode(cluster).into();
    let (starts, advertised) =
        (GivenStarts::default(), advertised.or_else(|| known_address(&shared, &socket)));
    let session_memory = Arc::new(tokio::sync::Semaphore::new(fetch_session::MAX_TOTAL_BYTES));
    let endpoint = Arc::new(Endpoint {
        shared: shared.clone(),
        advertised,
        cluster_id,
        starts,
        session_memory,
    });
    let serve = move |socket, authenticator| {
        connection::serve(endpoint.clone(), socket, authenticator).boxed()
    };
    net::accept(shared, meters::Listener::Kafka, socket, Box::new(serve)).await.join_all().await;
}

/// The address by which the other nodes tell clients of this port. Clients reconnect whenever a node's
/// address changes, so all nodes have to tell the same one. No other node knows of `kafka.direct`.
fn known_address(shared: &Shared, socket: &TcpListener) -> Option<(String, u16)> {
    let cluster = shared
        .access_control
        .cluster()
        .filter(|_| socket.local_addr().ok() == shared.ports.kafka)?;
    cluster.metadata.nodes.get(&cluster.node)?.addresses.kafka.clone()
}
