//! The Kafka listener: it decodes, calls the broker, and encodes.
//!
//! The broker appears as a cluster of one node, which leads every partition and coordinates every
//! group. A partition's leader epoch is its epoch.

mod api;
mod call;
mod connection;
mod dispatch;
mod error;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod settings;
mod shape;

use tokio::net::TcpListener;

use uuid::Uuid;

use crate::net::{Connection, Shared};
use call::Session;

pub struct Listener {
    pub socket: TcpListener,
    /// What clients are told to connect to, if not what they did connect to.
    pub advertised: Option<(String, u16)>,
    pub cluster: Uuid,
}

impl Listener {
    /// Serves until the broker stops, and the requests in progress are answered.
    pub async fn serve(self, shared: Shared) {
        let Listener { socket, advertised, cluster } = self;
        let converse = |socket: Connection| {
            // This fails only for a peer that has gone already.
            let session = socket.local_address().map(|own| {
                let own = (own.ip().to_canonical().to_string(), own.port());
                Session::new(
                    shared.clone(),
                    advertised.clone().unwrap_or(own),
                    socket.peer.clone(),
                    cluster,
                )
            });
            async {
                if let Ok(session) = session {
                    connection::serve(socket, session).await;
                }
            }
        };
        let idle_timeout = shared.broker.settings.kafka.idle_timeout;
        shared.accept(socket, idle_timeout, converse).await.join_all().await;
    }
}
