//! How a node finds its cluster, or makes one.
//!
//! | The data folder           | The node                                                              |
//! |---------------------------|-----------------------------------------------------------------------|
//! | Has been part of a cluster | Goes on as the same node, unless the cluster knows a later run of it |
//! | Was a broker on its own   | Forms a cluster of one, which empty nodes join                        |
//! | Is empty                  | Joins the cluster of any seed that has one                            |
//!
//! If every seed answers and all are empty, the one with the lowest address forms a cluster. Each seed
//! first agrees durably to that cluster's id, and joins no other afterwards.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidelog_broker::cluster::{Call, Founding, Lane, Metadata, NodeId, PROTOCOLS};
use tidelog_protocol::{Error, ErrorKind, Result};
use tidelog_storage::disk::Env;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::connections::Connections;
use super::store::Store;

const IDENTITY: &str = "identity";
const PAUSE: Duration = Duration::from_millis(50);
const REMINDER_INTERVAL: Duration = Duration::from_secs(10);
pub const ROLLED_BACK: &str =
    "this data folder is older than the node's last run, so it joins as a new node";

/// What a cluster thinks of a data folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Nothing is known against it.
    Member,
    /// The node at its address has run since, from another folder or from a later state of this one.
    Superseded,
    Removed,
}

/// What a node remembers of itself.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Identity {
    pub folder: Uuid,
    pub peer: String,
    /// The cluster that it is part of, or has agreed to.
    pub cluster: Option<Uuid>,
    pub node: Option<NodeId>,
    /// Whether the folder has been another node of that cluster. It then never helps to form one.
    pub has_been_replaced: bool,
    /// How many times it has started as that node.
    pub runs: u64,
    /// What it is forming its cluster from, until that is done.
    pub founding: Option<Founding>,
}

/// Asks a seed what it is part of.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub peer: String,
    pub folder: Option<Uuid>,
}

#[derive(Serialize, Deserialize)]
pub struct Standing {
    folder: Uuid,
    /// The cluster that it is a node of.
    pub cluster: Option<Uuid>,
    is_empty: bool,
    /// The node at the caller's address, and its latest run, as far as this one knows.
    caller: Option<(NodeId, u64)>,
    /// Whether the caller's folder is that of a node which has been removed.
    is_caller_removed: bool,
    /// The version of the protocol in which its cluster works, once it knows.
    protocol: Option<u32>,
}

impl Call for Hello {
    const NAME: &str = "hello";
    const LANE: Lane = Lane::Control;
    const TIMEOUT: Duration = Duration::from_secs(1);
    type Reply = Standing;
}

/// Asks an empty seed to join no cluster but this one.
#[derive(Serialize, Deserialize)]
pub struct Agree {
    pub cluster: Uuid,
}

impl Call for Agree {
    const NAME: &str = "agree";
    const LANE: Lane = Lane::Control;
    type Reply = ();
}

/// Asks a node to have the caller added to its cluster.
#[derive(Serialize, Deserialize)]
pub struct Join {
    pub cluster: Uuid,
    pub folder: Uuid,
    pub peer: String,
    pub rack: Option<String>,
}

impl Call for Join {
    const NAME: &str = "join";
    const LANE: Lane = Lane::Control;
    const TIMEOUT: Duration = Duration::from_secs(5);
    type Reply = NodeId;
}

pub struct Seeds {
    pub connections: Arc<Connections>,
    pub addresses: BTreeSet<String>,
    /// This node's own address and rack.
    pub peer: String,
    pub rack: Option<String>,
}

/// A node's identity, with the file that keeps it.
pub struct Forming {
    store: Store,
    identity: Mutex<Identity>,
}

pub fn new_uuid() -> Uuid {
    uuid::Builder::from_random_bytes(Env::real().random.bits().to_le_bytes()).into_uuid()
}

fn unwritable(cause: std::io::Error) -> Error {
    ErrorKind::Unavailable.because(format!("cannot use the node's file: {cause}"))
}

/// Fails if this release cannot work in a cluster's version of the protocol.
pub fn check_protocol(version: u32) -> Result<()> {
    let remedy = match version {
        _ if PROTOCOLS.contains(&version) => return Ok(()),
        _ if version > *PROTOCOLS.end() => "run the release that the other nodes do",
        _ => "upgrade every node to a release in between first",
    };
    let (oldest, newest) = PROTOCOLS.into_inner();
    Err(ErrorKind::InvalidSetting.because(format!(
        "the cluster works in version {version} of its protocol, and this release knows versions {oldest} \
         to {newest}; {remedy}"
    )))
}

pub fn removed() -> Error {
    ErrorKind::InvalidSetting.because(
        "this node has been removed from its cluster; to add it again, start it with an empty data folder",
    )
}

fn two_clusters(own: Uuid, other: Uuid, seed: &str) -> Error {
    ErrorKind::InvalidSetting.because(format!(
        "the seed {seed} is a node of the cluster {other}, and not of {own}; two clusters cannot be \
         merged, so correct the seeds, or start this node with an empty data folder"
    ))
}

impl Seeds {
    /// Asks every seed at once. Fails if any is of another cluster than `own`, or than the rest.
    pub async fn greet(
        &self,
        mut own: Option<Uuid>,
        folder: Option<Uuid>,
    ) -> Result<Vec<(&str, Standing)>> {
        let hello = Hello { peer: self.peer.clone(), folder };
        let greet = |seed| self.connections.call(seed, None, &hello);
        let answers =
            join_all(Vec::from_iter(self.addresses.iter().map(String::as_str).map(greet))).await;
        let answers = self
            .addresses
            .iter()
            .zip(answers)
            .filter_map(|(seed, it)| Some((seed.as_str(), it.ok()?)));
        let answers = Vec::from_iter(answers);
        for (seed, other) in answers.iter().filter_map(|(seed, it)| Some((seed, it.cluster?))) {
            let own = *own.get_or_insert(other);
            if own != other {
                return Err(two_clusters(own, other, seed));
            }
        }
        answers.iter().filter_map(|(_, it)| it.protocol).try_for_each(check_protocol)?;
        Ok(answers)
    }

    fn explain_wait(&self, answers: &[(&str, Standing)]) {
        let silent = self.addresses.iter().filter(|seed| answers.iter().all(|(it, _)| it != seed));
        let silent = Vec::from_iter(silent);
        if answers.iter().any(|(_, it)| it.cluster.is_some()) {
            tracing::warn!(
                ?silent,
                "waiting to join the cluster, which takes a majority of its old nodes; if those are lost \
                 for good, run `tidelog cluster recover` on a survivor"
            );
        } else {
            tracing::info!(?silent, "waiting for a cluster to join, or for every seed to answer");
        }
    }
}

impl Forming {
    /// Reads the identity, or makes one. A folder that has data gives its `founding`.
    pub async fn open(store: Store, seeds: &Seeds, founding: Option<Founding>) -> Result<Forming> {
        let stored = Identity::stored_in(&store).map_err(unwritable)?;
        let is_new = stored.is_none();
        let mut identity =
            stored.unwrap_or_else(|| Identity { folder: new_uuid(), ..Identity::default() });
        if identity.node.is_some() && identity.peer != seeds.peer {
            return Err(ErrorKind::InvalidSetting.because(format!(
                "this data folder is the node at {}, so its peer address cannot be {}",
                identity.peer, seeds.peer
            )));
        }
        identity.peer.clone_from(&seeds.peer);
        if let Some(founding) = founding.filter(|_| is_new) {
            identity.found(founding, seeds);
        }
        store.put(IDENTITY, &identity).await.map_err(unwritable)?;
        Ok(Forming { store, identity: Mutex::new(identity) })
    }

    /// Whether `store` has an identity yet.
    pub fn is_begun(store: &Store) -> bool {
        !matches!(Identity::stored_in(store), Ok(None))
    }

    /// Changes the identity durably, unless `change` fails.
    pub async fn update(
        &self,
        change: impl FnOnce(&mut Identity) -> Result<()>,
    ) -> Result<Identity> {
        let mut identity = self.identity.lock().await;
        let mut changed = identity.clone();
        change(&mut changed)?;
        self.store.put(IDENTITY, &changed).await.map_err(unwritable)?;
        *identity = changed.clone();
        Ok(changed)
    }

    pub async fn standing(
        &self,
        Hello { peer, folder }: Hello,
        metadata: Option<Arc<Metadata>>,
    ) -> Standing {
        let identity = self.identity.lock().await;
        let metadata = metadata.as_deref().filter(|it| !it.id.is_nil());
        let at_address = |metadata: &Metadata| {
            metadata
                .nodes
                .iter()
                .find(|(_, node)| node.peer == peer)
                .map(|(id, node)| (*id, node.run.number))
        };
        Standing {
            folder: identity.folder,
            cluster: identity.node.and(identity.cluster),
            is_empty: identity.is_empty(),
            caller: metadata.and_then(at_address),
            is_caller_removed: metadata
                .zip(folder)
                .is_some_and(|(it, folder)| it.removed.contains(&folder)),
            protocol: metadata.map(|it| it.protocol),
        }
    }

    /// Agrees to the cluster that the lowest seed is forming. That seed has found every seed empty, so an
    /// earlier agreement was to a cluster whose only node has been lost, and no longer binds.
    pub async fn agree(&self, Agree { cluster }: Agree) -> Result<()> {
        let agreed = self.update(|identity| match identity.cluster {
            Some(own) if own != cluster && !identity.is_empty() => {
                Err(two_clusters(cluster, own, &identity.peer))
            }
            _ => {
                identity.cluster = Some(cluster);
                Ok(())
            }
        });
        agreed.await.map(drop)
    }

    /// Binds this node to `cluster` before it asks to join, unless it has agreed to another.
    async fn choose(&self, cluster: Uuid) -> Result<()> {
        let agreed = self.update(|identity| match *identity.cluster.get_or_insert(cluster) {
            own if own == cluster => Ok(()),
            own => Err(two_clusters(cluster, own, &identity.peer)),
        });
        agreed.await.map(drop)
    }

    /// Gives up this node's place in `cluster` and its votes, so that it joins as a new node. Its logs stay,
    /// and are compared with their leaders' like any follower's. Raft must not be running.
    pub async fn start_again(&self, cluster: Uuid) -> Result<()> {
        let mut identity = self.identity.lock().await;
        *identity = Identity::replacing(identity.peer.clone(), cluster);
        identity.replace_all_in(&self.store).await
    }

    /// What the seeds that answer say of this node.
    pub async fn ask_seeds(&self, seeds: &Seeds) -> Result<Verdict> {
        let own = self.identity.lock().await.clone();
        Ok(own.verdict(&seeds.greet(own.cluster, Some(own.folder)).await?))
    }

    /// Waits until this node has its place in a cluster, and counts its new run.
    pub async fn find_place(&self, seeds: &Seeds) -> Result<Identity> {
        let mut remind_at = Instant::now() + REMINDER_INTERVAL / 10;
        loop {
            let own = self.identity.lock().await.clone();
            let answers = seeds.greet(own.cluster, Some(own.folder)).await?;
            let verdict = own.verdict(&answers);
            if verdict == Verdict::Removed {
                return Err(removed());
            }
            if let Some(cluster) = own.node.and(own.cluster) {
                if verdict == Verdict::Member {
                    return self
                        .update(|identity| {
                            identity.runs += 1;
                            Ok(())
                        })
                        .await;
                }
                tracing::warn!("{ROLLED_BACK}");
                self.start_again(cluster).await?;
            } else if !self.join(seeds, &own, &answers).await?
                && !self.form(seeds, &own, &answers).await?
            {
                if Instant::now() >= remind_at {
                    remind_at += REMINDER_INTERVAL;
                    seeds.explain_wait(&answers);
                }
                sleep(PAUSE).await;
            }
        }
    }

    /// Returns true once one of the seeds has had this node added to its cluster.
    async fn join(
        &self,
        seeds: &Seeds,
        own: &Identity,
        answers: &[(&str, Standing)],
    ) -> Result<bool> {
        for (seed, standing) in answers {
            let Some(cluster) = standing.cluster else { continue };
            self.choose(cluster).await?;
            let join = Join {
                cluster,
                folder: own.folder,
                peer: seeds.peer.clone(),
                rack: seeds.rack.clone(),
            };
            if let Ok(node) = seeds.connections.call(seed, None, &join).await {
                tracing::info!(%cluster, %node, "joined the cluster");
                let joined = self.update(|identity| {
                    identity.node = Some(node);
                    match identity.cluster {
                        Some(own) if own != cluster => Err(two_clusters(own, cluster, seed)),
                        _ => Ok(()),
                    }
                });
                return joined.await.map(|_| true);
            }
        }
        Ok(false)
    }

    /// Returns true if it has fallen to this node to form a cluster, and every seed has agreed.
    async fn form(
        &self,
        seeds: &Seeds,
        own: &Identity,
        answers: &[(&str, Standing)],
    ) -> Result<bool> {
        let are_all_empty =
            answers.len() == seeds.addresses.len() && answers.iter().all(|(_, it)| it.is_empty);
        if !are_all_empty || answers[0].1.folder != own.folder {
            return Ok(false);
        }
        // This node is the first of the seeds, so it has stored the id before any other does.
        let cluster = own.cluster.unwrap_or_else(new_uuid);
        for seed in &seeds.addresses {
            match seeds.connections.call(seed, None, &Agree { cluster }).await {
                Err(error) if error.kind() == ErrorKind::InvalidSetting => return Err(error),
                Err(_) => return Ok(false),
                Ok(()) => {}
            }
        }
        let formed = self.update(|identity| {
            identity.found(Founding { id: cluster, ..Founding::default() }, seeds);
            Ok(())
        });
        formed.await.map(|_| true)
    }
}

impl Identity {
    pub fn stored_in(store: &Store) -> std::io::Result<Option<Identity>> {
        store.get(IDENTITY)
    }

    /// The identity of a folder that has been another node of `cluster`.
    pub fn replacing(peer: String, cluster: Uuid) -> Identity {
        let (folder, cluster) = (new_uuid(), Some(cluster));
        Identity { folder, peer, cluster, has_been_replaced: true, ..Identity::default() }
    }

    /// Makes this all that `store` holds.
    pub async fn replace_all_in(&self, store: &Store) -> Result<()> {
        store.clear_but(IDENTITY, self).await.map_err(unwritable)
    }

    fn verdict(&self, answers: &[(&str, Standing)]) -> Verdict {
        let mut known = answers.iter().filter_map(|(_, it)| it.caller);
        match self.node {
            _ if answers.iter().any(|(_, it)| it.is_caller_removed) => Verdict::Removed,
            Some(id) if known.any(|known| known > (id, self.runs)) => Verdict::Superseded,
            _ => Verdict::Member,
        }
    }

    /// Whether the folder has never been a node.
    fn is_empty(&self) -> bool {
        self.node.is_none() && !self.has_been_replaced
    }

    fn found(&mut self, founding: Founding, seeds: &Seeds) {
        tracing::info!(cluster = %founding.id, "forming a cluster");
        (self.cluster, self.node) = (Some(founding.id), Some(NodeId::FIRST));
        let (folder, peer, rack) = (self.folder, seeds.peer.clone(), seeds.rack.clone());
        self.founding =
            Some(Founding { folder, peer, rack, protocol: *PROTOCOLS.start(), ..founding });
    }
}
