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
mod settings;
mod shape;

use std::pin::pin;

use futures_util::StreamExt;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use uuid::Uuid;

use crate::net::Shared;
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
        let mut connections = JoinSet::new();
        {
            let mut incoming =
                pin!(shared.accept(self.socket, shared.broker.settings.kafka.idle_timeout));
            while let Some(Some(socket)) = shared.stop.run_until_cancelled(incoming.next()).await {
                while connections.try_join_next().is_some() {}
                // This fails only for a peer that has gone already.
                let Ok((own, peer)) = socket.addresses() else { continue };
                let own = (own.ip().to_canonical().to_string(), own.port());
                let node = self.advertised.clone().unwrap_or(own);
                let session = Session::new(shared.clone(), node, peer, self.cluster);
                connections.spawn(connection::serve(socket, session));
            }
        }
        connections.join_all().await;
    }
}
