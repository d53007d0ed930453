//! The metadata as Raft's state machine. It lives in memory, and a start rebuilds it from the last
//! snapshot and the log.

use std::io;

use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{
    EntryPayload, OptionalSend, RaftSnapshotBuilder, Snapshot, SnapshotMeta, StoredMembership,
};
use tidelog_broker::cluster::{Metadata, Outcome, Watch, encode};
use tidelog_broker::threads;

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
    /// How far the stored snapshot reaches. It is held while one is stored, so an older never replaces a newer.
    stored: Arc<tokio::sync::Mutex<Option<LogIdOf<Types>>>>,
}

impl StateMachine {
    pub fn load(store: Store) -> io::Result<StateMachine> {
        let nothing = || {
            (
                SnapshotMeta { last_log_id: None, last_membership: Default::default() },
                Arc::default(),
            )
        };
        let (applied, metadata): (SnapshotMetaOf<Types>, Arc<Metadata>) =
            store.get(SNAPSHOT)?.unwrap_or_else(nothing);
        let published = Arc::new(Watch::new(metadata.clone()));
        let stored = Arc::new(applied.last_log_id.into());
        Ok(StateMachine { store, applied, metadata, published, stored })
    }

    /// The metadata after every entry that `store` has, of which the last may not have been agreed on.
    pub fn latest_in(store: Store) -> io::Result<Metadata> {
        let StateMachine { store, applied, metadata, .. } = StateMachine::load(store)?;
        let mut metadata = Arc::unwrap_or_clone(metadata);
        for entry in store.entries_from(applied.last_log_id.map_or(0, |id| id.index + 1)) {
            if let EntryPayload::Normal(command) = entry.payload {
                metadata.apply(command);
            }
        }
        Ok(metadata)
    }

    fn stored_snapshot(&self) -> io::Result<Option<MetadataSnapshot>> {
        Ok(self.store.get(SNAPSHOT)?.map(|(meta, snapshot)| Snapshot { meta, snapshot }))
    }

    async fn store_snapshot(&self) -> io::Result<()> {
        let mut stored = self.stored.lock().await;
        if *stored <= self.applied.last_log_id {
            // Encoding a large cluster's metadata would hold up a worker's connections.
            let snapshot = (self.applied.clone(), self.metadata.clone());
            let bytes = threads::run(move || encode(&snapshot)).await;
            self.store.put_encoded(SNAPSHOT, bytes).await?;
            *stored = self.applied.last_log_id;
        }
        Ok(())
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
