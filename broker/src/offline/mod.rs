//! Looking into a data folder that no broker has open, and repairing it.

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod report;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use tidelog_config::Settings;

pub use report::{
    Damage, EntryInfo, EntryKind, LogInfo, LogName, PresumedAbort, Report, SegmentInfo,
};

use crate::broker::{Broker, OpenError};
use crate::catalog::Catalog;
use crate::disk::{self, Env, Lock};
use crate::log::{Audit, Checkpoints, Entry, LogId, Store};
use crate::partition::apply_batch;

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
        let ((checkpoints, is_whole), damage) = match Checkpoints::load(&store) {
            Ok(checkpoints) => ((checkpoints, true), None),
            Err(damage @ (disk::Error::Corrupt { .. } | disk::Error::Missing { .. })) => {
                (Checkpoints::salvage(&store)?, Some(damage))
            }
            Err(error) => return Err(error.into()),
        };
        let mut folder =
            Folder { store, checkpoints, damage, is_whole, catalog: Catalog::default(), lock };
        let mut catalog = Catalog::default();
        // A record that makes no sense costs only a name here.
        folder.audit(LogId::CATALOG, &mut |entry| _ = apply_batch(&mut catalog, &entry.batch()))?;
        folder.catalog = catalog;
        Ok(folder)
    }

    fn ids(&self) -> disk::Result<BTreeSet<LogId>> {
        let folders = self.store.env.disk.list(&self.store.logs_folder())?;
        let found = folders.iter().filter_map(|(name, _)| LogId::named(name));
        let is_deleted = |id: &LogId| self.catalog.get(id.topic).is_some_and(|it| it.is_deleted());
        Ok(found.chain(self.checkpoints.logs()).filter(|id| !is_deleted(id)).collect())
    }

    fn audit(&self, id: LogId, visit: &mut dyn FnMut(&Entry)) -> disk::Result<Audit> {
        Audit::of(&self.store, id, self.checkpoints.state(id), self.is_whole, visit)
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
        let mut report = Report::new(self.damage.as_ref());
        for id in self.ids()? {
            report.add(self.name(id), &self.audit(id, &mut |_| {})?);
        }
        Ok(report)
    }

    /// Makes every log usable again, with all of its sound entries. If it is cut short, it can be run
    /// again.
    pub fn repair(mut self) -> Result<Report, Error> {
        // All is read first, so that a file from a newer version stops it before any change.
        let (mut report, mut audits) = (Report::new(self.damage.as_ref()), Vec::new());
        for id in self.ids()? {
            match self.audit(id, &mut |_| {})? {
                sound if sound.findings.is_empty() && self.is_whole => {
                    report.add(self.name(id), &sound)
                }
                damaged => audits.push((id, damaged)),
            }
        }
        if audits.is_empty() && self.damage.is_none() {
            return Ok(report);
        }
        if self.damage.is_some() {
            report.damage[0].kept_in = self.checkpoints.keep_damaged()?;
        }
        for (id, audit) in &mut audits {
            self.checkpoints.overrule(*id, audit.mend()?);
        }
        self.checkpoints.rewrite()?;
        let mut has_lost_topics = false;
        for (id, audit) in &audits {
            audit.release(self.checkpoints.state(*id))?;
            report.add(self.name(*id), audit);
            has_lost_topics |=
                *id == LogId::CATALOG && audit.findings.iter().any(|it| !it.lost.is_empty());
        }
        if has_lost_topics {
            report.adopted = self.adopt().map_err(|why| Error(Cause::Open(why)))?;
        }
        Ok(report)
    }

    fn adopt(self) -> Result<Vec<String>, OpenError> {
        let mut settings = Settings::default();
        (settings.data.dir, settings.limits.partitions) =
            (self.store.root().to_path_buf(), usize::MAX);
        settings.retention.paused = true;
        drop(self.lock);
        // Whatever is waited for is synced by the one who waits.
        let broker = Broker::open(self.store.env.clone(), settings, Box::new(drop))?;
        let adopted = broker.adopt(self.checkpoints.logs())?;
        broker.close()?;
        Ok(adopted)
    }
}
