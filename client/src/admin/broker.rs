//! The broker as a whole.

use std::time::Duration;

use tidelog_proto::v1;

use crate::call::{call, required};
use crate::{Admin, Error, Result, TransactionStatus};

/// How a broker is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BrokerStatus {
    /// The release.
    pub version: String,
    /// How long it has been running.
    pub uptime: Duration,
    /// The data folder's absolute path, on the broker's machine. Only an admin is told.
    pub data_dir: String,
    /// Free space on the data folder's file system.
    pub free_bytes: u64,
    /// The size of all topics' segments.
    pub stored_bytes: u64,
    /// How many topics there are.
    pub topics: u64,
    /// How many partitions they have between them.
    pub partitions: u64,
    /// How many groups there are.
    pub groups: u64,
    /// The partitions that are out of service.
    pub outages: Vec<Outage>,
    /// The bookmark whose oldest unread record is oldest, if any is behind.
    pub worst_lag: Option<Lag>,
    /// Whether the disk is filling up.
    pub disk: DiskState,
    /// The open transaction that has held back committed readers for longest, if there is one.
    pub oldest_transaction: Option<TransactionStatus>,
    /// What is wrong with the broker's TLS files, if anything is.
    pub certificate_error: Option<String>,
}

/// How much room the broker's disk has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DiskState {
    /// At least `data.warn_free` is free.
    Ok,
    /// Less than `data.warn_free` is free.
    Low,
    /// Records are being refused.
    Full,
}

impl DiskState {
    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            DiskState::Ok => "ok",
            DiskState::Low => "low",
            DiskState::Full => "full",
        }
    }
}

/// A partition that is out of service.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outage {
    /// The topic's name, or `(catalog)` or `(bookmarks)` for one of the broker's own logs.
    pub topic: String,
    /// The partition.
    pub partition: u32,
    /// Why the partition is out of service.
    pub error: Error,
}

/// A bookmark that is behind.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lag {
    /// The group's name.
    pub group: String,
    /// The topic's name.
    pub topic: String,
    /// The partition.
    pub partition: u32,
    /// How many records are left to read.
    pub lag: u64,
    /// How long ago the oldest of them was appended.
    pub lag_time: Duration,
}

impl Admin {
    /// Succeeds if the broker says, through gRPC's standard health check, that it is serving.
    pub async fn health(&self) -> Result<()> {
        self.client.transport().health().await
    }

    /// Returns the broker's status.
    pub async fn status(&self) -> Result<BrokerStatus> {
        let request = v1::GetStatusRequest {};
        let status = call!(self.client, Reads, admin.get_status(request)).await?;
        let outages = status.outages.into_iter().map(|outage| {
            let error = required(outage.error, "reason for an outage")?.into();
            Ok(Outage { topic: outage.topic, partition: outage.partition, error })
        });
        Ok(BrokerStatus {
            disk: match v1::DiskState::try_from(status.disk) {
                Ok(v1::DiskState::Ok) => DiskState::Ok,
                Ok(v1::DiskState::Full) => DiskState::Full,
                _ => DiskState::Low,
            },
            oldest_transaction: status
                .oldest_transaction
                .map(TransactionStatus::from_wire)
                .transpose()?,
            certificate_error: Some(status.certificate_error).filter(|it| !it.is_empty()),
            version: status.version,
            uptime: Duration::from_millis(status.uptime_ms),
            data_dir: status.data_dir,
            free_bytes: status.free_bytes,
            stored_bytes: status.stored_bytes,
            topics: status.topics,
            partitions: status.partitions,
            groups: status.groups,
            outages: outages.collect::<Result<_>>()?,
            worst_lag: status.worst_lag.map(|lag| Lag {
                group: lag.group,
                topic: lag.topic,
                partition: lag.partition,
                lag: lag.lag,
                lag_time: Duration::from_millis(lag.lag_ms),
            }),
        })
    }
}
