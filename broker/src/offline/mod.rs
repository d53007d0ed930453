//! Looking into a data folder that no broker has open, and repairing it.

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod report;
mod restore;
mod service;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

pub use report::{
    Damage, EntryInfo, EntryKind, LogInfo, LogName, PresumedAbort, Report, SegmentInfo,
};
pub use restore::{PausedTopic, TopicName};

use crate::broker::OpenError;
use crate::transactions::request_fencing;
use tidelog_coordinator::catalog::Catalog;
use tidelog_coordinator::state::apply_batch;
use tidelog_storage::disk::{self, Env, Lock};
use tidelog_storage::log::journal::LeftoverJournal;
use tidelog_storage::log::{Checkpoints, Entry, LogId, Store, Verification};

const OPEN_FILES: usize = 16;

/// Why a folder could not be read or changed. Damage is not an error here, but a finding.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Cause);

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("{0:?} is not a Tidelog data folder: it has neither a checkpoint nor logs")]
    NotAFolder(Arc<Path>),
    #[error("{0}; stop the broker first")]
    InUse(OpenError),
    #[error(transparent)]
    Open(OpenError),
    #[error(transparent)]
    Disk(disk::Error),
}

impl From<disk::Error> for Error {
    fn from(error: disk::Error) -> Error {
        Error(Cause::Disk(error))
    }
}

/// A data folder, which no broker can open while this lives.
pub struct Folder {
    store: Arc<Store>,
    checkpoints: Checkpoints,
    /// What is wrong with the checkpoint, and whether all that it said is known none the less.
    damage: Option<disk::Error>,
    is_whole: bool,
    journal: LeftoverJournal,
    /// If so, the checkpoint on disk has to be rewritten before the journal is removed.
    was_journal_in_use: bool,
    /// As much of it as can be read.
    catalog: Catalog,
    lock: Lock,
}

impl Folder {
    /// Locks the folder, and reads its checkpoint and its catalog. Only [`Folder::repair`] changes it.
    pub fn open(path: &Path) -> Result<Folder, Error> {
        let path =
            std::path::absolute(path).map_err(|cause| disk::Error::io("find", path, cause))?;
        Folder::open_on(Env::real(), &path)
    }

    pub(crate) fn open_on(env: Env, path: &Path) -> Result<Folder, Error> {
        let store = Store::new(env, path, OPEN_FILES, 0);
        let (disk, root) = (&store.env.disk, store.root());
        if !disk.list(root)?.iter().any(|(name, _)| name == "checkpoint" || name == "logs") {
            return Err(Error(Cause::NotAFolder(root.clone())));
        }
        let in_use = || Error(Cause::InUse(OpenError::InUse(path.to_owned())));
        let lock = disk.try_lock(&root.join("lock"))?.ok_or_else(in_use)?;
        let ((mut checkpoints, is_whole), damage) = match Checkpoints::load(&store) {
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
            damage,
            is_whole,
            journal,
            was_journal_in_use,
            catalog: Catalog::default(),
            lock,
        };
        folder.read_catalog()?;
        Ok(folder)
    }

    fn read_catalog(&mut self) -> disk::Result<()> {
        let mut catalog = Catalog::default();
        // A record that makes no sense costs only a name here.
        self.audit(LogId::CATALOG, &mut |entry| _ = apply_batch(&mut catalog, &entry.batch()))?;
        self.catalog = catalog;
        Ok(())
    }

    fn ids(&self) -> disk::Result<BTreeSet<LogId>> {
        let folders = self.store.env.disk.list(&self.store.logs_folder())?;
        let found = folders.iter().filter_map(|(name, _)| LogId::named(name));
        // A checkpoint that is not whole may have lost the news that a log was deleted.
        let is_believed = |id: &LogId| self.is_whole || self.is_known(*id);
        let is_deleted = |id: &LogId| self.catalog.get(id.topic).is_some_and(|it| it.is_deleted());
        let listed = self.checkpoints.logs().filter(is_believed);
        Ok(found.chain(listed).filter(|id| !is_deleted(id)).collect())
    }

    fn is_known(&self, id: LogId) -> bool {
        id.is_internal()
            || self.catalog.get(id.topic).is_some_and(|it| id.partition < it.partitions())
    }

    fn new_report(&self) -> Report {
        Report::new(self.damage.iter().chain(&self.journal.damage))
    }

    fn add_to(&self, report: &mut Report, id: LogId, audit: &Verification) {
        report.add(self.name(id), audit);
        if !self.is_known(id) {
            report.add_unknown(self.name(id), &self.store.folder(id));
        }
    }

    fn audit(&self, id: LogId, visit: &mut dyn FnMut(&Entry)) -> disk::Result<Verification> {
        Verification::of(
            &self.store,
            id,
            self.checkpoints.state(id),
            self.is_whole,
            self.journal.damage.is_some()
                && !(self.is_whole && self.checkpoints.names_journal_users()),
            visit,
        )
    }

    fn name(&self, id: LogId) -> LogName {
        LogName::new(id, self.catalog.get(id.topic).map(|topic| topic.name()))
    }

    /// Every log that has been written, as the checkpoint has it. After a crash, its last second
    /// may be missing from that.
    pub fn logs(&self) -> Result<Vec<LogInfo>, Error> {
        let info = |id| LogInfo::new(self.name(id), &self.checkpoints.state(id));
        let mut logs: Vec<_> = self.ids()?.into_iter().map(info).collect();
        logs.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(logs)
    }

    /// Shows each sound entry of a log to `visit`, in order.
    pub fn entries(&self, log: &LogName, mut visit: impl FnMut(EntryInfo)) -> Result<(), Error> {
        self.audit(log.id, &mut |entry| visit(EntryInfo::new(&entry.head)))?;
        Ok(())
    }

    /// Reads every byte of every log.
    pub fn verify(&self) -> Result<Report, Error> {
        let mut report = self.new_report();
        for id in self.ids()? {
            self.add_to(&mut report, id, &self.audit(id, &mut |_| {})?);
        }
        Ok(report)
    }

    /// Makes every log usable again, with all of its sound entries. If it is cut short, it can be run
    /// again.
    pub fn repair(mut self) -> Result<Report, Error> {
        // This only does what the next start would. All is read before any other change, so that a
        // file from a newer version stops the repair.
        self.journal.redo()?;
        self.read_catalog()?;
        let (mut report, mut audits) = (self.new_report(), Vec::new());
        let ids = self.ids()?;
        for &id in &ids {
            match self.audit(id, &mut |_| {})? {
                sound if sound.findings.is_empty() && self.is_whole => {
                    self.add_to(&mut report, id, &sound);
                }
                damaged => audits.push((id, damaged)),
            }
        }
        if self.damage.is_some() {
            report.damage[0].kept_in = self.checkpoints.keep_damaged()?;
            self.checkpoints.retain(|id| ids.contains(id));
        }
        if !audits.is_empty() || self.damage.is_some() {
            // A key whose latest record is lost has an earlier one again.
            self.store.env.disk.remove(&self.store.keys_folder())?;
            self.store.env.disk.sync_folder(self.store.root())?;
        }
        if audits.iter().any(|(id, _)| *id == LogId::TRANSACTIONS) {
            request_fencing(&self.store)?;
        }
        for (id, audit) in &mut audits {
            self.checkpoints.overrule(*id, audit.mend()?);
        }
        if self.damage.is_some() || !audits.is_empty() || self.was_journal_in_use {
            self.checkpoints.rewrite()?;
        }
        let mut has_lost_records = ids.iter().any(|id| !self.is_known(*id));
        let mut has_lost_settings = false;
        for (id, audit) in &audits {
            has_lost_settings |=
                *id == LogId::CATALOG && audit.findings.iter().any(|it| !it.lost.is_empty());
            audit.release(self.checkpoints.state(*id))?;
            self.add_to(&mut report, *id, audit);
            has_lost_records |= *id == LogId::CATALOG && !audit.findings.is_empty();
        }
        if self.journal.damage.is_some() {
            report.damage[usize::from(self.damage.is_some())].kept_in =
                self.journal.keep_damaged()?.pop();
        }
        LeftoverJournal::remove(&self.store)?;
        if has_lost_records {
            report.adopted = self.with_broker(async |broker| {
                if has_lost_settings {
                    // Any topic may have an earlier and shorter TTL again.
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
