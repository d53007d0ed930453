//! Wiring: starting the broker with its listeners and chores, and stopping it in order.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use tidelog_config::{SettingError, Settings};
use tidelog_protocol::Error;
use tokio::net::{TcpListener, TcpSocket};

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::broker::{Broker, CHORES, Chore, OpenError, Spawn, lanes};
use crate::disk::{Env, raise_open_file_limit};
use crate::net::Shared;
use crate::{grpc, kafka};

/// Connections that may wait to be accepted.
const BACKLOG: u32 = 4096;

/// A broker that has recovered its data and holds its ports.
pub struct Server {
    broker: Arc<Broker>,
    grpc: TcpListener,
    grpc_address: SocketAddr,
    kafka: Vec<kafka::Listener>,
    kafka_address: Option<SocketAddr>,
}

/// Why the broker did not start.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct StartError(#[from] Cause);

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Setting(SettingError),
    #[error("cannot listen on {address}: {cause}; choose another address with {with}")]
    Listen { with: &'static str, address: SocketAddr, cause: io::Error },
    #[error("cannot find the data folder: {0}")]
    Folder(io::Error),
    #[error(transparent)]
    Open(OpenError),
}

/// Why a stop was not clean. The next start recovers as it would from a crash.
#[derive(Debug, thiserror::Error)]
#[error("the broker did not stop cleanly: {0}")]
pub struct StopError(Error);

impl Server {
    /// Binds the listeners and recovers the data folder. Connections wait until
    /// [`Server::run_until`].
    pub async fn start(mut settings: Settings) -> Result<Server, StartError> {
        settings.validate().and(settings.check_exposure()).map_err(Cause::Setting)?;
        settings.data.dir = std::path::absolute(&settings.data.dir).map_err(Cause::Folder)?;
        // As many files again may wait for a sync, and the other half is for connections.
        settings.limits.open_files = settings.limits.open_files.min(raise_open_file_limit() / 4);

        let (grpc, grpc_address) = bind(settings.grpc.listen, "--grpc")?;
        let kafka =
            settings.kafka.listen.map(|it| bind(it, "--kafka, or give it off")).transpose()?;
        let direct = settings.kafka.direct.map(|it| bind(it, "kafka.direct")).transpose()?;
        let version = env!("CARGO_PKG_VERSION");
        tracing::info!(version, data_dir = %settings.data.dir.display(), "starting");

        let spawn: Spawn = Box::new(|job| drop(lanes::spawn(job)));
        let opened = lanes::spawn(|| Broker::open(Env::real(), settings, spawn));
        let broker = opened.await.expect("recovery does not panic").map_err(Cause::Open)?;
        let broker = Arc::new(broker);

        let kafka_address = kafka.as_ref().map(|(_, address)| *address);
        let mut listeners = Vec::new();
        for (socket, advertised) in
            [(kafka, broker.settings.kafka.advertised.clone()), (direct, None)]
        {
            let Some((socket, _)) = socket else { continue };
            let cluster =
                broker.run(Broker::cluster_id).await.map_err(|it| Cause::Open(it.into()))?;
            listeners.push(kafka::Listener { socket, advertised, cluster });
        }
        Ok(Server { broker, grpc, grpc_address, kafka: listeners, kafka_address })
    }

    /// Where Kafka clients are served, unless that is off.
    pub fn kafka_address(&self) -> Option<SocketAddr> {
        self.kafka_address
    }

    /// Where gRPC is served, with the real port if port 0 was asked for.
    pub fn grpc_address(&self) -> SocketAddr {
        self.grpc_address
    }

    /// Serves until `stop` ends. Then it lets the calls in progress finish, for as long as
    /// `shutdown.timeout` allows, and syncs everything.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<(), StopError> {
        let Server { broker, grpc, grpc_address, kafka, kafka_address } = self;
        let stopping = CancellationToken::new();
        let mut chores = JoinSet::new();
        for chore in CHORES {
            chores.spawn(repeat(chore, broker.clone(), stopping.clone()));
        }
        let mut listeners = JoinSet::new();
        let shared = Shared::new(broker.clone(), stopping.clone());
        for listener in kafka {
            listeners.spawn(listener.serve(shared.clone()));
        }
        let police = stopping.clone().run_until_cancelled_owned(shared.clone().police());
        chores.spawn(police.map(drop));
        listeners.spawn(grpc::serve(shared, grpc));
        let kafka = kafka_address.map(tracing::field::display);
        tracing::info!(grpc = %grpc_address, kafka, "listening");

        // Only a panic ends one of them early, and the rest must not go on without it.
        tokio::select! {
        () = stop => {}
        Some(Err(failed)) = chores.join_next() => std::panic::resume_unwind(failed.into_panic()),
        Some(Err(failed)) = listeners.join_next() => std::panic::resume_unwind(failed.into_panic()),
        }
        stopping.cancel();
        broker.begin_stop();
        let drained = tokio::time::timeout(broker.settings.shutdown.timeout, listeners.join_all());
        if drained.await.is_err() {
            tracing::warn!("some connections were still open after shutdown.timeout");
        }
        chores.join_all().await;
        broker.run(Broker::close).await.map_err(StopError)?;
        tracing::info!("stopped");
        Ok(())
    }
}

fn bind(address: SocketAddr, with: &'static str) -> Result<(TcpListener, SocketAddr), Cause> {
    listen(address).map_err(|cause| Cause::Listen { with, address, cause })
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Without this, a restart has to wait for the last run's connections to time out.
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let bound = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, bound))
}

/// A failure that goes on is logged once.
async fn repeat(chore: &'static Chore, broker: Arc<Broker>, stopping: CancellationToken) {
    let mut last = Ok(());
    while stopping.run_until_cancelled(tokio::time::sleep(chore.interval)).await.is_some() {
        let outcome = broker.run(chore.run).await;
        match &outcome {
            _ if outcome == last => {}
            Ok(()) => tracing::info!("{} works again", chore.name),
            Err(error) => tracing::error!(%error, "{} failed, and will be tried again", chore.name),
        }
        last = outcome;
    }
}
