//! A backup: the files of one data folder that holds everything, which a broker on its own can open.
//!
//! Such a broker takes the [image](tidelog_storage::log::Image) of its own folder. A node has to `gather`
//! the images from the logs' leaders, which each `lend` theirs until it has read them.

mod gather;
mod lend;

use bytes::Bytes;
use tidelog_protocol::batch::Builder;
use tidelog_protocol::{Error, ErrorKind, Offset, Result, Timestamp};
use tidelog_replication::{Metadata, RecordSet, Records};
use tidelog_storage::disk;
use tidelog_storage::log::{Image, ImageFile, LogId, Store};

pub use lend::{BackupNotice, EndPause, LendImages, Lender, ReadImage};

use crate::broker::Broker;
use crate::cluster::NodeId;
use gather::Loans;

/// How many of the catalog's or the accounts' records go in one batch.
const RECORDS_IN_BATCH: usize = 1000;

/// The files stay on their disks for as long as this lives.
pub struct Files {
    pub list: Vec<BackupFile>,
    loans: Option<Loans>,
}

/// If two have the same path and version, the shorter is a prefix of the longer.
pub struct BackupFile {
    pub path: String,
    pub version: u32,
    pub len: u64,
    source: Source,
}

enum Source {
    Own(ImageFile),
    /// With its place among the files that this node has lent.
    Lent(NodeId, usize),
}

impl From<ImageFile> for BackupFile {
    fn from(file: ImageFile) -> BackupFile {
        let ImageFile { version, len, .. } = file;
        BackupFile { path: file.path.clone(), version, len, source: Source::Own(file) }
    }
}

impl Files {
    /// How many bytes to read at `position`, which is 0 or where an earlier read ended. That is `max_bytes`,
    /// or more if the next entry is known to be larger. This blocks.
    pub fn plan_read(&self, file: usize, position: u64, max_bytes: u64) -> Result<u64> {
        match &self.list[file].source {
            Source::Own(file) => file.plan_read(position, max_bytes).map_err(unreadable),
            Source::Lent(..) => Ok(max_bytes.min(self.list[file].len - position)),
        }
    }

    /// Whole entries from `position` on, with their checksums verified. This may block on the local disk.
    pub async fn read(&self, file: usize, position: u64, len: u64) -> Result<Bytes> {
        match &self.list[file].source {
            Source::Own(file) => file.read(position, len).map_err(unreadable),
            &Source::Lent(node, file) => {
                let loans = self.loans.as_ref().expect("it has been lent");
                loans.read(node, file, position, len).await
            }
        }
    }
}

impl Broker {
    /// Everything that was acknowledged before the call, with each transaction whole, and no record that was
    /// trimmed before it.
    pub(crate) async fn backup_files(&self) -> Result<Files> {
        if let Some(cluster) = self.cluster() {
            return gather::from_leaders(self, cluster).await;
        }
        let storage = &self.partitions.storage;
        for replica in storage.replicas() {
            storage.erase_trimmed(&replica)?;
        }
        let files = self.topics.between_changes(|| storage.image()).await?;
        Ok(Files { list: files.into_iter().map(BackupFile::from).collect(), loans: None })
    }
}

/// The logs in which a broker on its own would keep a cluster's catalog and accounts.
pub fn logs_of_metadata(store: &Store, metadata: &Metadata) -> [Image; 2] {
    [(RecordSet::Catalog, LogId::CATALOG), (RecordSet::Accounts, LogId::ACCOUNTS)].map(
        |(set, log)| {
            let records = metadata.records(set);
            let all = records.changes_since(&Records::default());
            let batches = all.chunks(RECORDS_IN_BATCH).map(|chunk| {
                let mut batch = Builder::default();
                for (key, value) in chunk {
                    batch.push(Timestamp(0), Some(key), value.as_deref(), std::iter::empty());
                }
                batch.into_batch()
            });
            // Records are given version numbers from their log's end, which must not go back.
            Image::of_batches(store, log, batches.collect(), Offset(records.version()))
        },
    )
}

fn unreadable(cause: disk::Error) -> Error {
    match cause {
        disk::Error::Missing { .. } => ErrorKind::Unavailable.because(format!(
            "a topic was probably deleted or moved during the backup, so run it again: {cause}"
        )),
        _ if cause.is_damage() => {
            ErrorKind::Corrupt.because(format!("the broker cannot back up a damaged file: {cause}"))
        }
        _ => ErrorKind::Unavailable.because(format!("the broker cannot read a file: {cause}")),
    }
}
