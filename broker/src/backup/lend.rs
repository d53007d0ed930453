//! A leader's part in a cluster's backup: it takes the images of its logs, and keeps them to be read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidelog_protocol::{ErrorKind, Missing, Offset, Result};
use tidelog_storage::log::{ImageFile, LogId, LogState};
use uuid::Uuid;

use super::unreadable;
use crate::background::BackgroundTask;
use crate::cluster::{Call, Cluster};
use crate::commit::{CommitPoint, Durability};
use crate::partitions::Partitions;
use crate::transactions::Transactions;

/// The longest that transactions wait for a backup, in case its node fails.
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// Images keep expired segments on the disk, so those of a backup that has gone silent are dropped.
const MAX_SILENCE: Duration = Duration::from_secs(360);

pub struct Lender {
    partitions: Arc<Partitions>,
    transactions: Arc<Transactions>,
    loans: Mutex<BTreeMap<Uuid, Loan>>,
}

#[derive(Default)]
struct Loan {
    files: Vec<Arc<ImageFile>>,
    used_at: Duration,
}

/// Asks for the images of logs that the node leads. If the transactions' log is among them, their
/// coordinator pauses until [`EndPause`].
#[derive(Clone, Serialize, Deserialize)]
pub struct LendImages {
    pub backup: Uuid,
    pub logs: Vec<LogId>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Lent {
    /// A log that has never been written has none.
    pub states: BTreeMap<LogId, LogState>,
    pub files: Vec<LentFile>,
    pub ends: BTreeMap<LogId, ImageEnd>,
}

/// Where a log ended when its image was taken, and in which leader epoch that was.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageEnd {
    pub epoch: u64,
    pub offset: Offset,
}

#[derive(Serialize, Deserialize)]
pub struct LentFile {
    pub place: usize,
    pub path: String,
    pub version: u32,
    pub len: u64,
}

impl Call for LendImages {
    const NAME: &str = "lend-images";
    type Reply = Lent;
}

/// Lets the transactions go on. It fails unless their log still has this epoch and this end.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct EndPause {
    pub backup: Uuid,
    pub end: ImageEnd,
}

impl Call for EndPause {
    const NAME: &str = "end-pause";
    type Reply = ();
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ReadImage {
    pub backup: Uuid,
    pub file: usize,
    pub position: u64,
    pub max_bytes: u64,
}

impl Call for ReadImage {
    const NAME: &str = "read-image";
    type Reply = Bytes;
}

/// Tells every node how a backup stands.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct BackupNotice {
    pub backup: Uuid,
    pub stage: Stage,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Stage {
    /// What has been trimmed has to leave the segments first, or it would be copied with them.
    Beginning,
    Reading,
    Finished,
}

impl Call for BackupNotice {
    const NAME: &str = "backup-notice";
    const TIMEOUT: Duration = MAX_SILENCE;
    type Reply = ();
}

impl Lender {
    pub fn new(partitions: &Arc<Partitions>, transactions: &Arc<Transactions>) -> Arc<Lender> {
        let (partitions, transactions) = (partitions.clone(), transactions.clone());
        Arc::new(Lender { partitions, transactions, loans: Mutex::default() })
    }

    pub fn background_tasks(self: &Arc<Self>) -> Vec<BackgroundTask> {
        let drop_silent = |this: &Lender| {
            let now = this.cluster().elapsed();
            this.loans.lock().retain(|_, loan| now < loan.used_at + MAX_SILENCE);
            Ok(())
        };
        let task = || BackgroundTask::local("ending backups", MAX_SILENCE / 12, self, drop_silent);
        Vec::from_iter(self.partitions.cluster.is_some().then(task))
    }

    fn cluster(&self) -> &Arc<Cluster> {
        self.partitions.cluster.as_ref().expect("only a node lends")
    }

    pub async fn lend(&self, LendImages { backup, logs }: LendImages) -> Result<Lent> {
        if logs.contains(&LogId::TRANSACTIONS) {
            self.pause(backup);
        }
        let (mut lent, mut files, mut points) = (Lent::default(), Vec::new(), Vec::new());
        for log in logs {
            let replica = self.partitions.storage.replica(log);
            let replica =
                replica.ok_or_else(|| Missing::Leadership.because("a topic was just deleted"))?;
            // A snapshot raises the published start past the records that have expired.
            let start = replica.snapshot()?.view.start;
            let (image, marks) = replica.with_partition_in_background(|partition| {
                partition.check_serving().and(partition.check_established())?;
                Result::<_>::Ok((partition.log()?.image(start), partition.watermarks()))
            })?;
            let (end, epoch, durability) = (marks.written, marks.epoch, Durability::Written);
            points.push(CommitPoint { replica, end, epoch, durability, pipeline: None });
            lent.ends.insert(log, ImageEnd { epoch, offset: end });
            if let Some(image) = image {
                lent.states.insert(log, image.state);
                files.extend(image.files);
            }
        }
        // Until they are committed, the last entries of an image could yet be replaced by others.
        for point in points {
            point.reached().await?;
        }
        let mut loans = self.loans.lock();
        let loan = loans.entry(backup).or_default();
        loan.used_at = self.cluster().elapsed();
        for file in files {
            let ImageFile { version, len, .. } = file;
            lent.files.push(LentFile {
                place: loan.files.len(),
                path: file.path.clone(),
                version,
                len,
            });
            loan.files.push(Arc::new(file));
        }
        Ok(lent)
    }

    fn pause(&self, backup: Uuid) {
        let (cluster, transactions) = (self.cluster().clone(), self.transactions.clone());
        transactions.paused_for.set(Some(backup));
        self.cluster().spawn(async move {
            let has_ended = transactions.paused_for.wait_for(|it| *it != Some(backup));
            if cluster.within(MAX_PAUSE, has_ended).await.is_none() {
                transactions.paused_for.set(None);
            }
        });
    }

    fn resume(&self, backup: Uuid) {
        if self.transactions.paused_for.get() == Some(backup) {
            self.transactions.paused_for.set(None);
        }
    }

    pub async fn end_pause(&self, EndPause { backup, end }: EndPause) -> Result<()> {
        let marks = self
            .partitions
            .storage
            .replica(LogId::TRANSACTIONS)
            .expect("it is always open")
            .watermarks();
        self.resume(backup);
        if end != (ImageEnd { epoch: marks.epoch, offset: marks.written }) {
            return Err(ErrorKind::Unavailable.because("a transaction went on while it was taken"));
        }
        self.cluster().confirm_epoch(LogId::TRANSACTIONS, marks.epoch).await
    }

    /// This blocks.
    pub fn read(
        &self,
        ReadImage { backup, file, position, max_bytes }: ReadImage,
    ) -> Result<Bytes> {
        let file = self.loans.lock().get(&backup).and_then(|loan| loan.files.get(file).cloned());
        let file = file.filter(|it| position < it.len);
        let file = file.ok_or_else(|| {
            ErrorKind::Unavailable
                .because("a node has restarted during the backup, so run it again")
        })?;
        file.plan_read(position, max_bytes)
            .and_then(|len| file.read(position, len))
            .map_err(unreadable)
    }

    /// This blocks.
    pub fn take_notice(&self, BackupNotice { backup, stage }: BackupNotice) -> Result<()> {
        let storage = &self.partitions.storage;
        match stage {
            Stage::Beginning => {
                let mut led =
                    storage.replicas().into_iter().filter(|it| it.watermarks().is_established);
                led.try_for_each(|replica| storage.erase_trimmed(&replica))?;
            }
            Stage::Reading => {
                self.loans
                    .lock()
                    .entry(backup)
                    .and_modify(|it| it.used_at = self.cluster().elapsed());
            }
            Stage::Finished => {
                self.resume(backup);
                // Dropping the images can delete expired segments, so the lock is released first.
                let _images = self.loans.lock().remove(&backup);
            }
        }
        Ok(())
    }
}
