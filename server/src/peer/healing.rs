//! What a node does when its `cluster` file or its checkpoint is damaged or missing.
//!
//! It sets that part aside, joins as a new node, and is refilled like any that has lost its disk. It first
//! waits to hear from another node, since without one the damaged files would be all that there is.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tidelog_broker::cluster::{Cluster, Metadata, NodeId, PartitionState};
use tidelog_broker::{CLUSTER_FILE, threads};
use tidelog_protocol::{Error, ErrorKind, Result};
use tokio::time::sleep;
use uuid::Uuid;

use super::folder::{self, Part};
use super::forming::{Forming, Identity, Seeds};
use super::store::Store;

const PAUSE: Duration = Duration::from_secs(1);

async fn open(path: PathBuf) -> std::io::Result<Store> {
    threads::run(move || Store::open(&path)).await
}

fn unusable(path: &Path, cause: std::io::Error) -> Error {
    ErrorKind::Corrupt.because(format!("cannot use {path:?}: {cause}"))
}

/// Opens the `cluster` file, or makes it.
pub async fn create_store(root: &Path) -> Result<Store> {
    let path = root.join(CLUSTER_FILE);
    open(path.clone()).await.map_err(|cause| unusable(&path, cause))
}

/// Opens the `cluster` file if there is one. A folder that has been a node always gets one.
pub async fn open_store(root: &Path, seeds: &Seeds) -> Result<Option<Store>> {
    let path = root.join(CLUSTER_FILE);
    let opened = if path.exists() { open(path.clone()).await.map(Some) } else { Ok(None) };
    let why = match opened {
        Ok(store) if !folder::is_marked(root) || store.as_ref().is_some_and(Forming::is_begun) => {
            return Ok(store);
        }
        Ok(_) => format!("{path:?} is missing or empty"),
        Err(cause) if cause.kind() == std::io::ErrorKind::InvalidData => {
            format!("{path:?} is damaged: {cause}")
        }
        Err(cause) => return Err(unusable(&path, cause)),
    };
    let cluster = folder::marked_cluster(root).ok_or_else(|| {
        ErrorKind::Corrupt.because(format!(
            "{why}, and nothing tells which cluster it was for; start the node with an empty data folder, \
             and it refills from the others"
        ))
    })?;
    wait_for_another_node(seeds, cluster, &why).await?;
    set_aside(root, Part::Identity).await?;
    let store = create_store(root).await?;
    Identity::replacing(seeds.peer.clone(), cluster).replace_all_in(&store).await?;
    Ok(Some(store))
}

/// Gives up the node's place, and only then its logs.
pub async fn give_up_logs(root: &Path, store: &Store, seeds: &Seeds, why: &str) -> Result<()> {
    let identity = Identity::stored_in(store).map_err(|cause| unusable(root, cause))?;
    let cluster =
        identity.and_then(|it| it.cluster).ok_or_else(|| ErrorKind::Corrupt.because(why))?;
    wait_for_another_node(seeds, cluster, why).await?;
    Identity::replacing(seeds.peer.clone(), cluster).replace_all_in(store).await?;
    set_aside(root, Part::Logs).await
}

async fn wait_for_another_node(seeds: &Seeds, cluster: Uuid, why: &str) -> Result<()> {
    tracing::error!(
        "{why}; this node will join as a new one, once another node of its cluster answers"
    );
    loop {
        let answers = seeds.greet(Some(cluster), None).await?;
        if answers.iter().any(|(seed, it)| *seed != seeds.peer && it.cluster.is_some()) {
            return Ok(());
        }
        sleep(PAUSE).await;
    }
}

async fn set_aside(root: &Path, part: Part) -> Result<()> {
    let root = root.to_owned();
    let kept_in = threads::run(move || folder::set_aside(&root, part)).await?;
    tracing::warn!(?kept_in, "the old files are kept until this node's copies are in sync");
    Ok(())
}

/// Removes what has been set aside, once other copies have taken its place.
pub async fn remove_set_aside(root: PathBuf, cluster: Arc<Cluster>) {
    let (id, metadata) = (cluster.id, cluster.metadata());
    let has_only_copy = any_hosted(&metadata, id, |state| {
        state.replicas.iter().all(|node| *node == id || state.can_do_without(*node))
    });
    let is_needed = |metadata: &Metadata| {
        any_hosted(metadata, id, |state| {
            state.replicas != [id] && !metadata.can_spare_old_copy(id, state)
        })
    };
    let folders = threads::run(move || folder::list_set_aside(&root)).await.unwrap_or_default();
    for folder in folders {
        if has_only_copy && folder::has_logs(&folder) {
            match threads::run(move || folder::keep_for_good(&folder)).await {
                Ok(kept_in) => tracing::error!(
                    ?kept_in,
                    "the old files may have records that no other node has, so they stay until you delete them"
                ),
                Err(error) => tracing::warn!(%error, "cannot rename this node's old files"),
            }
            continue;
        }
        while is_needed(&cluster.metadata()) {
            sleep(PAUSE).await;
        }
        match threads::run(move || std::fs::remove_dir_all(&folder)).await {
            Ok(()) => {
                tracing::info!("removed this node's old files, which other copies have replaced")
            }
            Err(error) => tracing::warn!(%error, "cannot remove this node's old files"),
        }
    }
}

fn any_hosted(metadata: &Metadata, node: NodeId, test: impl Fn(&PartitionState) -> bool) -> bool {
    metadata.topics.hosted_by(node).filter_map(|log| metadata.partition(log)).any(test)
}
