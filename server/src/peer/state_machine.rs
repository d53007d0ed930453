//! The metadata as Raft's state machine. It lives in memory, and a start rebuilds it from the last
//! snapshot and the log.

use std::io;
use std::path::Path;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{
    EntryPayload, OptionalSend, RaftSnapshotBuilder, Snapshot, SnapshotMeta, StoredMembership,
};
use tidelog_broker::CLUSTER_FILE;
use tidelog_broker::cluster::{Metadata, Outcome, Watch};

use super::store::{Store, Types};

const SNAPSHOT: &str = "snapshot";

pub type MetadataSnapshot = SnapshotOf<Types, Arc<Metadata>>;

#[derive(Clone)]
pub struct StateMachine {
    store: Store,
    applied: SnapshotMetaOf<Types>,
    metadata: Arc<Metadata>,
    /// Where each new version is published.
    pub published: Arc<Watch<Arc<Metadata>>>,
    /// Held while a snapshot is stored, so that an older one never replaces a newer.
    storing: Arc<tokio::sync::Mutex<()>>,
}

/// The metadata in a stopped node's data folder, for the tools that inspect it. The last changes may not
/// have been agreed on. Returns `None` for a folder that is in no cluster. This changes nothing.
pub fn stored_metadata(data_dir: &Path) -> io::Result<Option<Metadata>> {
    let store = match Store::open_copy(&data_dir.join(CLUSTER_FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    let StateMachine { store, applied, metadata, .. } = StateMachine::load(store)?;
    let mut metadata = Arc::unwrap_or_clone(metadata);
    for entry in store.entries_from(applied.last_log_id.map_or(0, |id| id.index + 1)) {
        if let EntryPayload::Normal(command) = entry.payload {
            metadata.apply(command);
        }
    }
    Ok(Some(metadata).filter(|it| !it.id.is_nil()))
}

impl StateMachine {
    pub fn load(store: Store) -> io::Result<StateMachine> {
        let nothing = || {
            (
                SnapshotMeta { last_log_id: None, last_membership: Default::default() },
                Arc::default(),
            )
        };
        let (applied, metadata): (_, Arc<Metadata>) = store.get(SNAPSHOT)?.unwrap_or_else(nothing);
        let published = Arc::new(Watch::new(metadata.clone()));
        Ok(StateMachine { store, applied, metadata, published, storing: Arc::default() })
    }

    fn stored_snapshot(&self) -> io::Result<Option<MetadataSnapshot>> {
        Ok(self.store.get(SNAPSHOT)?.map(|(meta, snapshot)| Snapshot { meta, snapshot }))
    }

    async fn store_snapshot(&self) -> io::Result<()> {
        let _one_at_a_time = self.storing.lock().await;
        match self.stored_snapshot()? {
            Some(stored) if stored.meta.last_log_id > self.applied.last_log_id => Ok(()),
            _ => self.store.put(SNAPSHOT, &(&self.applied, &self.metadata)).await,
        }
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Arc<Metadata>;
    type SnapshotBuilder = StateMachine;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + OptionalSend,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied.last_log_id = Some(entry.log_id);
            let mut outcome = Outcome::default();
            match entry.payload {
                EntryPayload::Normal(command) => {
                    outcome = Arc::make_mut(&mut self.metadata).apply(command)
                }
                EntryPayload::Membership(members) => {
                    self.applied.last_membership =
                        StoredMembership::new(Some(entry.log_id), members);
                }
                EntryPayload::Blank => {}
            }
            responder.into_iter().for_each(|responder| responder.send(outcome));
        }
        self.published.set(self.metadata.clone());
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> StateMachine {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        metadata: Arc<Metadata>,
    ) -> io::Result<()> {
        (self.applied, self.metadata) = (meta.clone(), metadata);
        self.store_snapshot().await?;
        self.published.set(self.metadata.clone());
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<MetadataSnapshot>> {
        self.stored_snapshot()
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = Arc<Metadata>;

    async fn build_snapshot(&mut self) -> io::Result<MetadataSnapshot> {
        self.store_snapshot().await?;
        Ok(Snapshot { meta: self.applied.clone(), snapshot: self.metadata.clone() })
    }
}

#[cfg(test)]
mod tests {
    use openraft::StorageError;
    use openraft::testing::log::{StoreBuilder, Suite};
    use tempfile::TempDir;

    use super::*;

    struct InTemporaryFolder;

    impl StoreBuilder<Types, Store, StateMachine, TempDir> for InTemporaryFolder {
        async fn build(&self) -> Result<(TempDir, Store, StateMachine), StorageError<Types>> {
            let folder = TempDir::new().unwrap();
            let store = Store::open(&folder.path().join("cluster")).unwrap();
            Ok((folder, store.clone(), StateMachine::load(store).unwrap()))
        }
    }

    #[tokio::test]
    async fn the_store_passes_openrafts_own_suite() {
        Suite::test_all(InTemporaryFolder).await.unwrap();
    }
}
