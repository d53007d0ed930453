//! Starting as a node of a cluster, and stopping.

use std::io::Read;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tidelog_broker::cluster::{
    Addresses, Cluster, Command, Consensus, Founding, Member, Release, Run,
};
use tidelog_broker::{Broker, OpenError, threads};
use tidelog_config::{ClusterSettings, Settings};
use tidelog_protocol::{Error, ErrorKind, Result};
use tidelog_storage::disk::{self, Env};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tokio_util::task::AbortOnDropHandle;

use super::connections::{Connections, RealPlatform};
use super::forming::{Forming, ROLLED_BACK, Seeds, Verdict, check_protocol, new_uuid, removed};
use super::raft::Raft;
use super::raft_network::Network;
use super::router::Router;
use super::store::Store;
use super::{folder, healing, listener, tls};
use crate::net::{Shared, address_text};

const MIN_SECRET_CHARS: usize = 16;
/// More than any secret takes.
const MAX_SECRET_BYTES: u64 = 8 << 10;
/// How long the nodes of a new cluster wait for each other before they serve, so that its first topics
/// begin with all their copies.
const SEEDS_PATIENCE: Duration = Duration::from_secs(3);
/// How often a node that is out of touch asks the seeds whether it still has its place.
const VERDICT_INTERVAL: Duration = Duration::from_secs(1);

/// This process's part in a cluster.
pub struct Node {
    router: Arc<Router>,
    raft: Raft,
    seeds: Seeds,
    /// Ends only if Raft has failed.
    members: AbortOnDropHandle<Error>,
    /// How many nodes to wait for, if the cluster may have only just been formed.
    expected_nodes: usize,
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

/// All that a start needs, which is the same for each attempt.
struct Start {
    settings: Settings,
    socket: Arc<TcpListener>,
    addresses: Addresses,
    tls: (TlsConnector, TlsAcceptor),
}

impl Start {
    fn seeds(&self) -> Seeds {
        let cluster = &self.settings.cluster;
        Seeds {
            connections: Connections::new(self.tls.0.clone()),
            addresses: cluster.seeds.iter().flatten().map(address_text).collect(),
            peer: cluster.peer.as_ref().map(address_text).expect("the settings have been checked"),
            rack: cluster.rack.clone(),
        }
    }

    /// Opens the node's own file. A folder that has been a broker on its own also gives its data.
    async fn open_folder(&self, seeds: &Seeds) -> Result<(Store, Option<Founding>), OpenError> {
        let root = &self.settings.data.dir;
        let existing = healing::open_store(root, seeds).await?;
        if let Some(store) = existing.clone().filter(Forming::is_begun) {
            if !folder::has_checkpoint(root) {
                healing::give_up_logs(
                    root,
                    &store,
                    seeds,
                    &format!("{root:?} has lost its checkpoint"),
                )
                .await?;
            }
            return Ok((store, None));
        }
        let founding = threads::run_async(founding_of(self.settings.clone())).await?;
        // The folder is left as it is if its data would make a second cluster.
        if let Some(founding) = &founding {
            let answers = seeds.greet(Some(founding.id), None).await?;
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
            None => healing::create_store(root).await?,
        };
        Ok((store, founding))
    }

    /// Returns `None` if the node has had to give up its place, and has to try again as a new one.
    async fn attempt(
        &self,
        store: &Store,
        founding: Option<Founding>,
    ) -> Result<Option<(Node, Arc<Broker>)>, OpenError> {
        let (seeds, root) = (self.seeds(), self.settings.data.dir.clone());
        let connections = seeds.connections.clone();
        // An attempt that fails or is given up has to end its tasks, as dropping a node does.
        let unless_started = connections.closed.clone().drop_guard();
        let forming = Forming::open(store.clone(), &seeds, founding).await?;
        let router = Arc::new(Router { forming, raft: OnceLock::new(), shared: OnceLock::new() });
        let own = router.clone();
        let answer = Arc::new(move |envelope, body| own.clone().answer(envelope, body));
        let serve = listener::serve(self.socket.clone(), self.tls.1.clone(), answer);
        tokio::spawn(connections.closed.clone().run_until_cancelled_owned(serve));

        let identity = router.forming.find_place(&seeds).await?;
        let (cluster, id) = identity.cluster.zip(identity.node).expect("it has found its place");
        let marked = root.clone();
        threads::run(move || folder::mark(&marked, cluster)).await?;
        let raft =
            Raft::start(id, store.clone(), Network { connections: connections.clone(), cluster })
                .await?;
        router.raft.get_or_init(|| ((cluster, id), raft.clone()));
        let members = AbortOnDropHandle::new(tokio::spawn(raft.clone().manage_members()));
        let expected_nodes = if identity.runs == 1 { seeds.addresses.len() } else { 0 };
        let mut node = Node { router, raft, seeds, members, expected_nodes };
        if let Some(founding) = identity.founding {
            node.form(founding).await?;
        }

        tracing::info!(%cluster, node = %id, peer = node.seeds.peer, "registering with the cluster, which takes a majority of its nodes");
        let member = Member {
            id,
            run: Run { number: identity.runs, nonce: new_uuid() },
            addresses: self.addresses.clone(),
            release: Release::this(),
            platform: Arc::new(RealPlatform { connections, cluster }),
            consensus: Arc::new(node.raft.clone()),
        };
        let spawn = Box::new(threads::spawn_in_background);
        let join = Broker::join(Env::real(), self.settings.clone(), spawn, member);
        let join = threads::run_async(
            node.seeds.connections.closed.clone().run_until_cancelled_owned(join),
        );
        let joined = tokio::select! {
            Some(joined) = join => joined,
            failed = &mut node.members => Err(failed.expect("only a panic ends the task early").into()),
            // The others send nothing to a node that they no longer have, so it would wait for ever.
            verdict = until_disowned(&node.router, &node.seeds) => match verdict? {
                Verdict::Removed => Err(removed().into()),
                _ => Err(OpenError::RolledBack(root.clone())),
            },
        };
        let error = match joined {
            Ok(broker) => {
                let _ = unless_started.disarm();
                return Ok(Some((node, broker)));
            }
            Err(error) => error,
        };
        node.members.abort();
        node.raft.stop().await;
        match error {
            OpenError::RolledBack(_) => {
                let metadata = node.raft.metadata().get();
                if metadata.removed.contains(&identity.folder) {
                    return Err(removed().into());
                }
                if !metadata.id.is_nil() {
                    check_protocol(metadata.protocol)?;
                }
                tracing::warn!("{ROLLED_BACK}");
                node.router.forming.start_again(cluster).await?;
            }
            OpenError::Disk {
                cause: cause @ (disk::Error::Corrupt { .. } | disk::Error::Missing { .. }),
                ..
            } => {
                healing::give_up_logs(&root, store, &node.seeds, &cause.to_string()).await?;
            }
            other => return Err(other),
        }
        Ok(None)
    }
}

impl Node {
    /// Finds this node's place in its cluster, and opens its broker. That takes a majority of the nodes.
    pub async fn start(
        settings: Settings,
        socket: TcpListener,
        addresses: Addresses,
    ) -> Result<(Node, Arc<Broker>), OpenError> {
        let secret = secret(&settings.cluster)?.expect("the settings have been checked");
        let tls = tls::from_secret(&secret).expect("any secret makes a key");
        let start = Start { settings, socket: Arc::new(socket), addresses, tls };
        let (store, mut founding) = {
            let seeds = start.seeds();
            let _closing = seeds.connections.closed.clone().drop_guard();
            start.open_folder(&seeds).await?
        };
        loop {
            if let Some(started) = start.attempt(&store, founding.take()).await? {
                return Ok(started);
            }
        }
    }

    async fn form(&mut self, founding: Founding) -> Result<()> {
        self.raft.initialize(&self.seeds.peer).await?;
        while self.raft.propose(Command::Form(Box::new(founding.clone()))).await.is_err() {
            if self.members.is_finished() {
                return Err((&mut self.members).await.expect("only a panic ends the task early"));
            }
            sleep(Duration::from_millis(10)).await;
        }
        let formed = self.router.forming.update(|it| {
            it.founding = None;
            Ok(())
        });
        formed.await.map(drop)
    }

    /// Begins to answer the other nodes' brokers, and waits until the controller lets this one serve.
    pub async fn serve(&self, broker: &Broker, shared: &Shared) {
        self.router.shared.get_or_init(|| shared.clone());
        let cluster = broker.cluster().expect("it has joined one");
        let tidy = healing::remove_set_aside(broker.settings.data.dir.clone(), cluster.clone());
        tokio::spawn(self.seeds.connections.closed.clone().run_until_cancelled_owned(tidy));
        cluster.wait_until_up().await;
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

    /// Ends if the node has been removed from its cluster, and fails if it can no longer keep its part of
    /// the metadata.
    pub async fn ended(&mut self, cluster: &Cluster) -> Result<()> {
        let Node { raft, router, seeds, members, .. } = self;
        let is_removed = raft.metadata().wait_for(|it| !it.nodes.contains_key(&cluster.id));
        // The controller may stop sending to a node before that has learnt of its removal.
        let is_said_to_be_removed = async {
            while cluster.check_in_touch().is_ok()
                || router.forming.ask_seeds(seeds).await != Ok(Verdict::Removed)
            {
                sleep(VERDICT_INTERVAL).await;
            }
        };
        tokio::select! {
            failed = members => return Err(failed.expect("only a panic ends the task early")),
            _ = is_removed => {}
            () = is_said_to_be_removed => {}
        }
        tracing::warn!("this node has been removed from its cluster, and stops");
        Ok(())
    }

    /// Stops answering the other nodes, and ends the broker's tasks for them.
    pub async fn stop(&self) {
        self.members.abort();
        self.raft.stop().await;
        self.seeds.connections.closed.cancel();
    }
}

async fn until_disowned(router: &Router, seeds: &Seeds) -> Result<Verdict> {
    loop {
        sleep(VERDICT_INTERVAL).await;
        match router.forming.ask_seeds(seeds).await? {
            Verdict::Member => {}
            verdict => return Ok(verdict),
        }
    }
}

/// The broker's tasks use tokio's timers from threads of their own, so they must end before its runtime does.
impl Drop for Node {
    fn drop(&mut self) {
        self.seeds.connections.closed.cancel();
    }
}
