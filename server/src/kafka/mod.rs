//! The Kafka listener: it decodes, calls the broker, and encodes.
//!
//! The broker appears as a cluster of one node, which leads every partition and coordinates every
//! group. `frame` cuts a connection's bytes into requests, `connection` keeps them in order, and
//! `dispatch` checks each against its `schema` and hands it to its handler in `api`.

mod api;
mod call;
mod connection;
mod dispatch;
mod error;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod order;
mod sasl;
mod schema;
mod settings;
mod starts;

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
    let starts = GivenStarts::default();
    let endpoint = Arc::new(Endpoint { shared: shared.clone(), advertised, cluster_id, starts });
    let serve = move |socket, authenticator| {
        connection::serve(endpoint.clone(), socket, authenticator).boxed()
    };
    net::accept(shared, meters::Listener::Kafka, socket, Box::new(serve)).await.join_all().await;
}
