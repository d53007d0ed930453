//! Starting as a node of a cluster, and stopping.

use std::io::Read;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tidelog_broker::cluster::{Addresses, Command, Consensus, Founding, Member, Run};
use tidelog_broker::{Broker, CLUSTER_FILE, OpenError, threads};
use tidelog_config::{ClusterSettings, Settings};
use tidelog_protocol::{Error, ErrorKind, Result};
use tidelog_storage::disk::Env;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::connections::{Connections, RealPlatform};
use super::forming::{Forming, Seeds, new_uuid};
use super::raft::Raft;
use super::raft_network::Network;
use super::router::Router;
use super::store::Store;
use super::{folder, listener, tls};
use crate::net::Shared;

const MIN_SECRET_CHARS: usize = 16;
/// More than any secret takes.
const MAX_SECRET_BYTES: u64 = 8 << 10;
/// How long the nodes of a new cluster wait for each other before they serve, so that its first topics
/// begin with all their copies.
const SEEDS_PATIENCE: Duration = Duration::from_secs(3);

/// This process's part in a cluster.
pub struct Node {
    router: Arc<Router>,
    raft: Raft,
    connections: Arc<Connections>,
    /// Ends only if Raft has failed.
    members: JoinHandle<Error>,
    /// How many nodes to wait for, if the cluster may have only just been formed.
    expected_nodes: usize,
}

pub fn address_text((host, port): &(String, u16)) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// The cluster's secret, if the settings have one. Space around it does not count.
pub fn secret(settings: &ClusterSettings) -> Result<Option<String>> {
    let invalid = |why: String| ErrorKind::InvalidSetting.because(why);
    let secret = match (&settings.secret, &settings.secret_file) {
        (Some(secret), _) => secret.0.clone(),
        (None, None) => return Ok(None),
        (None, Some(path)) => {
            let (mut bytes, unusable) = (Vec::new(), |why| {
                invalid(format!("cannot use cluster.secret_file {path:?}: {why}"))
            });
            let read = std::fs::File::open(path)
                .and_then(|it| it.take(MAX_SECRET_BYTES).read_to_end(&mut bytes));
            read.map_err(|cause| unusable(cause.to_string()))?;
            tidelog_config::text_in(&bytes)
                .ok_or_else(|| unusable("it is not text".to_owned()))?
                .into_owned()
        }
    };
    if secret.trim().chars().count() < MIN_SECRET_CHARS {
        return Err(invalid(format!(
            "the cluster's secret needs at least {MIN_SECRET_CHARS} characters; make one with `openssl rand -hex 16`"
        )));
    }
    Ok(Some(secret.trim().to_owned()))
}

/// Opens a folder that has never had peers as a broker on its own, to learn whether it holds anything.
async fn founding_of(settings: Settings) -> Result<Option<Founding>, OpenError> {
    let broker =
        Broker::open_to_found(Env::real(), settings, Box::new(threads::spawn_in_background))
            .await?;
    broker.prepare_to_serve().await;
    let founding = broker.founding().await;
    broker.close().await?;
    founding
}

async fn open_store(settings: &Settings) -> Result<Store> {
    let path = settings.data.dir.join(CLUSTER_FILE);
    threads::run(move || {
        Store::open(&path)
            .map_err(|cause| ErrorKind::Corrupt.because(format!("cannot use {path:?}: {cause}")))
    })
    .await
}

impl Node {
    /// Finds this node's place in its cluster, and opens its broker. That takes a majority of the nodes.
    pub async fn start(
        settings: Settings,
        socket: TcpListener,
        addresses: Addresses,
    ) -> Result<(Node, Arc<Broker>), OpenError> {
        let cluster = &settings.cluster;
        let secret = secret(cluster)?.expect("the settings have been checked");
        let (connector, acceptor) = tls::from_secret(&secret).expect("any secret makes a key");
        let connections = Connections::new(connector);
        // A start that fails or is given up has to end the broker's tasks too, as dropping a node does.
        let unless_started = connections.closed.clone().drop_guard();
        let seeds = Seeds {
            connections: connections.clone(),
            addresses: cluster.seeds.iter().flatten().map(address_text).collect(),
            peer: cluster.peer.as_ref().map(address_text).expect("the settings have been checked"),
            rack: cluster.rack.clone(),
        };

        let existing = match settings.data.dir.join(CLUSTER_FILE).exists() {
            true => Some(open_store(&settings).await?),
            false => None,
        };
        let mut founding = None;
        if !existing.as_ref().is_some_and(Forming::is_begun) {
            founding = threads::run_async(founding_of(settings.clone())).await?;
        }
        // The folder is left as it is if its data would make a second cluster.
        if let Some(founding) = &founding {
            let answers = seeds.greet(Some(founding.id)).await?;
            if let Some((seed, _)) = answers.iter().find(|(_, it)| it.cluster.is_some()) {
                let why = format!(
                    "the seed {seed} is a node of a cluster that was formed from another copy of this \
                     data folder; start this node with an empty one"
                );
                return Err(ErrorKind::InvalidSetting.because(why).into());
            }
        }
        let store = match existing {
            Some(store) => store,
            None => open_store(&settings).await?,
        };
        let forming = Forming::open(store.clone(), &seeds, founding).await?;
        let router = Arc::new(Router { forming, raft: OnceLock::new(), shared: OnceLock::new() });
        let own = router.clone();
        let serve = listener::serve(
            socket,
            acceptor,
            Arc::new(move |envelope, body| own.clone().answer(envelope, body)),
        );
        tokio::spawn(connections.closed.clone().run_until_cancelled_owned(serve));

        let identity = router.forming.find_place(&seeds).await?;
        let (cluster, id) = identity.cluster.zip(identity.node).expect("it has found its place");
        let root = settings.data.dir.clone();
        threads::run(move || folder::mark(&root)).await?;
        let raft =
            Raft::start(id, store, Network { connections: connections.clone(), cluster }).await?;
        router.raft.get_or_init(|| ((cluster, id), raft.clone()));
        let mut members = tokio::spawn(raft.clone().manage_members());
        if let Some(founding) = identity.founding {
            raft.initialize(&seeds.peer).await?;
            while raft.propose(Command::Form(Box::new(founding.clone()))).await.is_err() {
                if members.is_finished() {
                    return Err(members.await.expect("only a panic ends the task early").into());
                }
                sleep(Duration::from_millis(10)).await;
            }
            router
                .forming
                .update(|it| {
                    it.founding = None;
                    Ok(())
                })
                .await?;
        }

        tracing::info!(%cluster, node = %id, peer = seeds.peer, "registering with the cluster, which takes a majority of its nodes");
        let member = Member {
            id,
            run: Run { number: identity.runs, nonce: new_uuid() },
            addresses,
            platform: Arc::new(RealPlatform { connections: connections.clone(), cluster }),
            consensus: Arc::new(raft.clone()),
        };
        let spawn = Box::new(threads::spawn_in_background);
        let joined = tokio::select! {
            joined = threads::run_async(Broker::join(Env::real(), settings, spawn, member)) => joined,
            failed = &mut members => Err(OpenError::from(failed.expect("only a panic ends the task early"))),
        };
        if let Err(OpenError::RolledBack(_)) = joined {
            raft.stop().await;
            router.forming.start_again().await?;
        }
        let broker = joined?;
        let _ = unless_started.disarm();
        let expected_nodes = if identity.runs == 1 { seeds.addresses.len() } else { 0 };
        Ok((Node { router, raft, connections, members, expected_nodes }, broker))
    }

    /// Begins to answer the other nodes' brokers, and waits until the controller lets this one serve.
    pub async fn serve(&self, broker: &Broker, shared: &Shared) {
        self.router.shared.get_or_init(|| shared.clone());
        broker.cluster().expect("it has joined one").wait_until_up().await;
        let have_all_joined = self.raft.metadata().wait_for(|metadata| {
            let is_whole = || {
                metadata
                    .logs()
                    .all(|(log, it)| !log.is_internal() || it.in_sync.len() == it.replicas.len())
            };
            self.expected_nodes == 0 || (metadata.nodes.len() >= self.expected_nodes && is_whole())
        });
        let _ = timeout(SEEDS_PATIENCE, have_all_joined).await;
    }

    /// Ends only if the node can no longer keep its part of the metadata.
    pub async fn failure(&mut self) -> Error {
        (&mut self.members).await.expect("only a panic ends the task early")
    }

    /// Stops answering the other nodes, and ends the broker's tasks for them.
    pub async fn stop(&self) {
        self.members.abort();
        self.raft.stop().await;
        self.connections.closed.cancel();
    }
}

/// The broker's tasks use tokio's timers from threads of their own, so they must end before its runtime does.
impl Drop for Node {
    fn drop(&mut self) {
        self.connections.closed.cancel();
    }
}
