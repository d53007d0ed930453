//! `tidelog txn describe`.

use std::fmt;

use anyhow::Result;
use serde::Serialize;
use tidelog_client::{PendingBookmark, TopicPartition, TransactionStatus};

use super::{Summary, duration};
use crate::connection::Connection;
use crate::report::{Printer, Table, optional};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog txn describe teller-1
  tidelog txn describe teller-1 --json | jq .partitions")]
pub struct Args {
    /// The transactional id
    id: String,
}

pub async fn run(args: Args, connection: &Connection, printer: Printer) -> Result<()> {
    let status = connection.connect().await?.admin().describe_transaction(&args.id).await?;
    printer.print(&Description::from(status))
}

#[derive(Serialize)]
pub struct Description {
    #[serde(flatten)]
    pub(super) summary: Summary,
    pub(super) partitions: Vec<Partition>,
    pub(super) bookmarks: Vec<Bookmark>,
}

#[derive(Serialize)]
pub struct Partition {
    topic: String,
    partition: u32,
}

#[derive(Serialize)]
pub struct Bookmark {
    group: String,
    topic: String,
    partition: u32,
    offset: u64,
}

impl From<TransactionStatus> for Description {
    fn from(status: TransactionStatus) -> Description {
        let partition = |TopicPartition { topic, partition, .. }| Partition { topic, partition };
        let bookmark = |PendingBookmark { group, bookmark: it, .. }| Bookmark {
            group,
            topic: it.topic,
            partition: it.partition,
            offset: it.offset.0,
        };
        Description {
            summary: Summary::from(&status),
            partitions: status.partitions.into_iter().map(partition).collect(),
            bookmarks: status.bookmarks.into_iter().map(bookmark).collect(),
        }
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Description { summary: it, partitions, bookmarks } = self;
        let mut facts = Table::default();
        facts.row(&[&"id", &it.id]);
        facts.row(&[&"number", &it.number]);
        facts.row(&[&"state", &it.state]);
        facts.row(&[&"open for", &optional(it.open_ms.map(duration))]);
        facts.row(&[&"timeout", &duration(it.timeout_ms)]);
        facts.row(&[&"producer", &format!("{}, epoch {}", it.producer_id, it.producer_epoch)]);
        write!(f, "{facts}")?;
        if !partitions.is_empty() {
            let mut table = Table::with_header(&["TOPIC", "PARTITION"]);
            for it in partitions {
                table.row(&[&it.topic, &it.partition]);
            }
            write!(f, "\n{table}")?;
        }
        if !bookmarks.is_empty() {
            let mut table =
                Table::with_header(&["GROUP", "TOPIC", "PARTITION", "PENDING-BOOKMARK"]);
            for it in bookmarks {
                table.row(&[&it.group, &it.topic, &it.partition, &it.offset]);
            }
            write!(f, "\n{table}")?;
        }
        Ok(())
    }
}
