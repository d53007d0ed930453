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

use futures_util::FutureExt;
use tokio::net::TcpListener;
use uuid::Uuid;

use crate::net::{self, Connection, Shared};
use call::Session;
use tidelog_broker::meters;

pub struct Listener {
    pub socket: TcpListener,
    /// The address that clients are told to use. The default is the one they connected to.
    pub advertised: Option<(String, u16)>,
    pub cluster: Uuid,
}

impl Listener {
    /// Serves until the broker stops, and the requests in progress are answered.
    pub async fn serve(self, shared: Shared) {
        let Listener { socket, advertised, cluster } = self;
        let (own, starts) = (shared.clone(), Arc::default());
        let serve = move |socket: Connection, authenticator| {
            let (shared, advertised, starts) =
                (own.clone(), advertised.clone(), Arc::clone(&starts));
            async move {
                // This fails only if the peer has gone already.
                let Ok(local) = socket.local_address() else { return };
                let address =
                    advertised.unwrap_or((local.ip().to_canonical().to_string(), local.port()));
                let peer = socket.peer.clone();
                let session = Session::new(shared, address, peer, cluster, authenticator, starts);
                connection::serve(socket, session.await).await;
            }
            .boxed()
        };
        net::accept(shared, meters::Listener::Kafka, socket, Box::new(serve))
            .await
            .join_all()
            .await;
    }
}
