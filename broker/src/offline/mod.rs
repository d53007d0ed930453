//! Inspecting, verifying, repairing and restoring a data folder while no broker has it open.
//!
//! A [`Folder`] takes the same lock as a broker, and reads the files directly. Verifying *audits*
//! each log: it reads every entry, and compares what it finds with the checkpoint. Repairing sets
//! the damaged bytes aside, writes the sound entries back, and rewrites the checkpoint. A change
//! that needs new records, such as resetting a password, briefly opens a broker that has no
//! listeners.

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod recover;
mod report;
mod restore;
mod service;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use tidelog_coordinator::catalog::Catalog;
use tidelog_coordinator::state::{Replay, apply_batch};
use tidelog_replication::{Metadata, NodeId, RecordSet, Records};
use tidelog_storage::disk::{self, Env, Lock};
use tidelog_storage::log::journal::LeftoverJournal;
use tidelog_storage::log::{Checkpoints, Entry, LogId, Store, Verification};

pub use recover::{Loss, PartitionAtRisk};
pub use report::{Damage, LogName, PresumedAbort, Report};
pub use restore::{PausedTopic, TopicName};
pub use tidelog_storage::log::{Head, LogState};

use crate::broker::OpenError;
use crate::transactions::request_fencing;

const OPEN_FILES: usize = 16;

/// Why a folder could not be read or changed. Damage is not an error: it goes in the [`Report`].
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not a Tidelog data folder: it has neither a checkpoint nor logs")]
    NotAFolder(Arc<Path>),
    #[error("{0}; stop the broker first")]
    InUse(OpenError),
    #[error(transparent)]
    Open(OpenError),
    #[error(transparent)]
    Disk(#[from] disk::Error),
}

/// A locked data folder. No broker can open the folder until this value is dropped.
pub struct Folder {
    store: Arc<Store>,
    checkpoints: Checkpoints,
    /// What is wrong with the checkpoint, if anything.
    checkpoint_damage: Option<disk::Error>,
    /// Whether everything that the checkpoint said is known. That can be true even if it is
    /// damaged.
    is_checkpoint_complete: bool,
    journal: LeftoverJournal,
    /// Whether any log was using the journal. If so, the checkpoint must be rewritten before the
    /// journal is removed.
    was_journal_in_use: bool,
    /// As much of the catalog as can be read.
    catalog: Catalog,
    /// For a node's folder, the partitions of which no other node has a copy.
    only_copies: Option<BTreeSet<LogId>>,
    lock: Lock,
}

impl Folder {
    /// Locks the folder, and reads its checkpoint and its catalog. This changes none of its data.
    pub fn open(path: &Path) -> Result<Folder, Error> {
        let path =
            std::path::absolute(path).map_err(|cause| disk::Error::io("find", path, cause))?;
        Folder::open_on(Env::real(), &path)
    }

    pub(crate) fn open_on(env: Env, path: &Path) -> Result<Folder, Error> {
        let store = Store::new(
            env,
            path,
            tidelog_storage::log::StoreLimits { open_files: OPEN_FILES, ..Default::default() },
        );
        let (disk, root) = (&store.env.disk, store.root());
        if !disk.list(root)?.iter().any(|(name, _)| name == "checkpoint" || name == "logs") {
            return Err(Error::NotAFolder(root.clone()));
        }
        let in_use = || Error::InUse(OpenError::InUse(path.to_owned()));
        let lock = disk.try_lock(&root.join("lock"))?.ok_or_else(in_use)?;
        let ((mut checkpoints, is_checkpoint_complete), checkpoint_damage) =
            match Checkpoints::load(&store) {
                Ok(checkpoints) => ((checkpoints, true), None),
                Err(damage @ (disk::Error::Corrupt { .. } | disk::Error::Missing { .. })) => {
                    (Checkpoints::salvage(&store)?, Some(damage))
                }
                Err(error) => return Err(error.into()),
            };
        let was_journal_in_use = checkpoints.is_journal_in_use();
        let journal = LeftoverJournal::find(&store, was_journal_in_use)?;
        checkpoints.release_journal(journal.damage.is_some());
        checkpoints.resume_clock();
        let mut folder = Folder {
            store,
            checkpoints,
            checkpoint_damage,
            is_checkpoint_complete,
            journal,
            was_journal_in_use,
            catalog: Catalog::default(),
            only_copies: None,
            lock,
        };
        folder.read_catalog()?;
        Ok(folder)
    }

    fn read_catalog(&mut self) -> disk::Result<()> {
        let mut catalog = Catalog::default();
        // A record that cannot be decoded is ignored, since the catalog is only used to identify
        // logs here.
        self.audit(LogId::CATALOG, &mut |entry| _ = apply_batch(&mut catalog, &entry.batch()))?;
        self.catalog = catalog;
        Ok(())
    }

    /// Takes the folder for that of `node`, which keeps its catalog in its cluster's `metadata`.
    pub fn belongs_to(&mut self, metadata: &Metadata, node: NodeId) {
        let alone = metadata.logs().filter(|(log, it)| !log.is_internal() && it.replicas == [node]);
        self.only_copies = Some(alone.map(|(log, _)| log).collect());
        self.catalog = Catalog::default();
        for (key, value) in metadata.records(RecordSet::Catalog).changes_since(&Records::default())
        {
            // A record that cannot be decoded is ignored, as in the log.
            let _ = self.catalog.apply(&key, value.as_deref());
        }
    }

    /// Every log that has a folder or is in the checkpoint, except those of deleted topics.
    fn ids(&self) -> disk::Result<BTreeSet<LogId>> {
        let folders = self.store.env.disk.list(&self.store.logs_folder())?;
        let found = folders.iter().filter_map(|(name, _)| LogId::named(name));
        // An incomplete checkpoint may have lost the entry that deleted a log, so it is believed
        // only about logs that the catalog knows.
        let is_believed = |id: &LogId| self.is_checkpoint_complete || self.is_known(*id);
        let is_deleted = |id: &LogId| self.catalog.get(id.topic).is_some_and(|it| it.is_deleted());
        let listed = self.checkpoints.logs().filter(is_believed);
        Ok(found.chain(listed).filter(|id| !is_deleted(id)).collect())
    }

    /// Whether the log is an internal one, or a partition that the catalog knows.
    fn is_known(&self, id: LogId) -> bool {
        id.is_internal()
            || self.catalog.get(id.topic).is_some_and(|it| id.partition < it.partitions())
    }

    fn has_other_copies(&self, id: LogId) -> bool {
        self.only_copies.as_ref().is_some_and(|only| !only.contains(&id))
    }

    fn new_report(&self) -> Report {
        Report::new(self.checkpoint_damage.iter().chain(&self.journal.damage))
    }

    fn add_to(&self, report: &mut Report, id: LogId, audit: &Verification) {
        report.add(self.name(id), audit, self.has_other_copies(id));
        if !self.is_known(id) {
            report.add_unknown(self.name(id), &self.store.folder(id));
        }
    }

    fn audit(&self, id: LogId, visit: &mut dyn FnMut(&Entry)) -> disk::Result<Verification> {
        // A damaged journal may have held any log's records, unless the checkpoint says whose it held.
        let are_journal_users_known =
            self.is_checkpoint_complete && self.checkpoints.names_journal_users();
        let has_lost_journal = self.journal.damage.is_some() && !are_journal_users_known;
        let (state, is_complete) = (self.checkpoints.state(id), self.is_checkpoint_complete);
        Verification::of(&self.store, id, state, is_complete, has_lost_journal, visit)
    }

    fn name(&self, id: LogId) -> LogName {
        LogName::new(id, self.catalog.get(id.topic).map(|topic| topic.name()))
    }

    /// Every log that has been written, as the checkpoint describes it. After a crash, the
    /// checkpoint may lack the last second of writes.
    pub fn logs(&self) -> Result<BTreeMap<LogName, LogState>, Error> {
        Ok(self.ids()?.into_iter().map(|id| (self.name(id), self.checkpoints.state(id))).collect())
    }

    /// Calls `visit` with the head of each sound entry of a log, in order.
    pub fn entries(&self, log: &LogName, mut visit: impl FnMut(&Head)) -> Result<(), Error> {
        self.audit(log.id, &mut |entry| visit(&entry.head))?;
        Ok(())
    }

    /// Reads every byte of every log, and reports the damage. This changes nothing.
    pub fn verify(&self) -> Result<Report, Error> {
        let mut report = self.new_report();
        for id in self.ids()? {
            self.add_to(&mut report, id, &self.audit(id, &mut |_| {})?);
        }
        Ok(report)
    }

    /// Makes every log usable again, keeping all of its sound entries. A repair that is interrupted
    /// can be run again. On a node, a damaged log that has other copies is only marked, so that the
    /// node copies it again when it starts.
    pub fn repair(mut self) -> Result<Report, Error> {
        if self.only_copies.is_none() || self.checkpoint_damage.is_some() {
            crate::broker::check_alone(&*self.store.env.disk, self.store.root())
                .map_err(Error::Open)?;
        }
        // Replaying the journal does only what the next start would do. Every log is read before
        // anything else is changed, so that a file from a newer version stops the repair in time.
        self.journal.redo()?;
        if self.only_copies.is_none() {
            self.read_catalog()?;
        }
        let (mut report, mut audits) = (self.new_report(), Vec::new());
        let (replicated, ids): (BTreeSet<_>, BTreeSet<_>) =
            self.ids()?.into_iter().partition(|id| self.has_other_copies(*id));
        for id in replicated {
            let audit = self.audit(id, &mut |_| {})?;
            audit.quarantine()?;
            report.add(self.name(id), &audit, true);
        }
        for &id in &ids {
            match self.audit(id, &mut |_| {})? {
                sound if sound.findings.is_empty() && self.is_checkpoint_complete => {
                    self.add_to(&mut report, id, &sound);
                }
                damaged => audits.push((id, damaged)),
            }
        }
        if self.checkpoint_damage.is_some() {
            report.damage[0].kept_in = self.checkpoints.keep_damaged()?;
            self.checkpoints.retain(|id| ids.contains(id));
        }
        if !audits.is_empty() || self.checkpoint_damage.is_some() {
            // The stored key indexes are out of date: a key that lost its latest record has an
            // older value again.
            self.store.env.disk.remove(&self.store.keys_folder())?;
            self.store.env.disk.sync_folder(self.store.root())?;
        }
        if audits.iter().any(|(id, _)| *id == LogId::TRANSACTIONS) {
            request_fencing(&self.store)?;
        }
        for (id, audit) in &mut audits {
            self.checkpoints.overrule(*id, audit.mend()?);
        }
        if self.checkpoint_damage.is_some() || !audits.is_empty() || self.was_journal_in_use {
            self.checkpoints.rewrite()?;
        }
        let mut catalog_needs_mending = ids.iter().any(|id| !self.is_known(*id));
        let mut has_lost_settings = false;
        for (id, audit) in &audits {
            has_lost_settings |=
                *id == LogId::CATALOG && audit.findings.iter().any(|it| !it.lost.is_empty());
            audit.release(self.checkpoints.state(*id))?;
            self.add_to(&mut report, *id, audit);
            catalog_needs_mending |= *id == LogId::CATALOG && !audit.findings.is_empty();
        }
        if self.journal.damage.is_some() {
            // The report lists the checkpoint's damage first, and then the journal's.
            report.damage[usize::from(self.checkpoint_damage.is_some())].kept_in =
                self.journal.keep_damaged()?.pop();
        }
        LeftoverJournal::remove(&self.store)?;
        if catalog_needs_mending {
            report.adopted = self.with_broker(async |broker| {
                if has_lost_settings {
                    // Any topic may have gone back to an earlier and shorter TTL, which must not
                    // delete records.
                    for topic in broker.partitions.topics() {
                        broker.topics.pause_expiry(topic.def.name()).await?;
                    }
                }
                broker.topics.adopt(ids.into_iter()).await
            })?;
        }
        Ok(report)
    }
}
