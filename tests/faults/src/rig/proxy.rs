//! The network between the workload and the broker, on both wires.

use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::Addresses;

/// What becomes of the bytes that the proxy reads from now on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Weather {
    #[default]
    Clear,
    /// They wait for better weather.
    Stalled,
    /// Requests get through, and replies wait.
    RepliesStalled,
    /// A connection is closed in the middle of its next request.
    RequestsTorn,
    /// A connection is closed in the middle of its next reply.
    RepliesTorn,
}

pub struct Proxy {
    addresses: Addresses,
    shared: Arc<Shared>,
    _listeners: JoinSet<()>,
}

#[derive(Default)]
struct Shared {
    broker: watch::Sender<Option<Addresses>>,
    weather: watch::Sender<Weather>,
    connections: Mutex<JoinSet<Result<()>>>,
}

/// Picks one wire's address.
type Wire = fn(Addresses) -> SocketAddr;

impl Proxy {
    pub async fn start() -> Result<Proxy> {
        let grpc = TcpListener::bind("127.0.0.1:0").await?;
        let kafka = TcpListener::bind("127.0.0.1:0").await?;
        let addresses = Addresses { grpc: grpc.local_addr()?, kafka: kafka.local_addr()? };
        let (shared, mut listeners) = (Arc::<Shared>::default(), JoinSet::new());
        listeners.spawn(Arc::clone(&shared).accept(grpc, |it| it.grpc));
        listeners.spawn(Arc::clone(&shared).accept(kafka, |it| it.kafka));
        Ok(Proxy { addresses, shared, _listeners: listeners })
    }

    pub fn addresses(&self) -> Addresses {
        self.addresses
    }

    /// Says where new connections lead. With `None` they wait.
    pub fn point_at(&self, broker: Option<Addresses>) {
        self.shared.broker.send_replace(broker);
    }

    pub fn set(&self, weather: Weather) {
        self.shared.weather.send_replace(weather);
    }

    /// Closes every connection. The bytes that were waiting never arrive.
    pub async fn cut(&self) {
        let mut connections = mem::take(&mut *self.shared.connections.lock());
        connections.shutdown().await;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.point_at(None);
        self.shared.connections.lock().abort_all();
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, listener: TcpListener, wire: Wire) {
        loop {
            let (client, _) = listener.accept().await.expect("the proxy can accept");
            let mut connections = self.connections.lock();
            while connections.try_join_next().is_some() {}
            connections.spawn(Arc::clone(&self).connect(client, wire));
        }
    }

    async fn connect(self: Arc<Self>, mut client: TcpStream, wire: Wire) -> Result<()> {
        let broker = *self.broker.subscribe().wait_for(Option::is_some).await?;
        let mut broker = TcpStream::connect(wire(broker.expect("it was waited for"))).await?;
        client.set_nodelay(true)?;
        broker.set_nodelay(true)?;
        let ((from_client, to_client), (from_broker, to_broker)) = (client.split(), broker.split());
        let reply_stalls = [Weather::Stalled, Weather::RepliesStalled];
        tokio::select! {
            end = self.carry(from_client, to_broker, &[Weather::Stalled], Weather::RequestsTorn) => end,
            end = self.carry(from_broker, to_client, &reply_stalls, Weather::RepliesTorn) => end,
        }
    }

    async fn carry(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        stalls: &[Weather],
        tears: Weather,
    ) -> Result<()> {
        let (mut buffer, mut weather) = (vec![0; 64 << 10], self.weather.subscribe());
        while let len @ 1.. = from.read(&mut buffer).await? {
            if *weather.wait_for(|it| !stalls.contains(it)).await? == tears {
                return Ok(to.write_all(&buffer[..fastrand::usize(..len)]).await?);
            }
            to.write_all(&buffer[..len]).await?;
        }
        Ok(())
    }
}
