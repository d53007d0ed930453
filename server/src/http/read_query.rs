//! The query of a read, and the cursor at which that query begins.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::Deserialize;
use tidelog_broker::access::Access;
use tidelog_broker::{ReadFrom, Topic};
use tidelog_config::position::Place;
use tidelog_coordinator::group::Bookmark;
use tidelog_protocol::{Isolation, Position, Result};

use super::cursor::{Cursor, MAX_PARTITIONS, check_partition_count};
use super::position::PartitionPosition;
use super::reply::invalid;
use super::request::{Clock, parse_field};

/// The query of a page, an event stream or a socket.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReadQuery {
    from: Option<String>,
    time: Option<Clock>,
    partition: Option<String>,
    pub group: Option<String>,
    pub cursor: Option<String>,
    uncommitted: bool,
    pub filter: String,
    pub limit: Option<u32>,
    pub max_bytes: Option<usize>,
    pub wait: Option<String>,
    pub read: Option<bool>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Page,
    Events,
    Socket,
}

impl ReadQuery {
    /// Refuses a parameter that only another transport would act on.
    pub fn check_is_for(&self, transport: Transport) -> Result<()> {
        let page = (Transport::Page, "a page of /records");
        for (name, is_given, (owner, what)) in [
            ("limit", self.limit.is_some(), page),
            ("max_bytes", self.max_bytes.is_some(), page),
            ("wait", self.wait.is_some(), page),
            ("read", self.read.is_some(), (Transport::Socket, "a socket")),
        ] {
            if is_given && owner != transport {
                return Err(invalid(format!("`{name}` is only for {what}")));
            }
        }
        Ok(())
    }

    pub fn isolation(&self) -> Isolation {
        if self.uncommitted { Isolation::Uncommitted } else { Isolation::Committed }
    }

    /// The cursor that a query without one begins at, given its group's bookmarks by partition.
    /// This blocks.
    pub async fn first_cursor(
        &self,
        access: &Access,
        topic: &Topic,
        bookmarks: &BTreeMap<u32, Bookmark>,
    ) -> Result<Cursor> {
        let partitions = match &self.partition {
            Some(text) => parse_partitions(text)?,
            None => check_partition_count(topic.def.partitions() as usize)
                .map(|()| (0..topic.def.partitions()).collect())?,
        };
        let from: Place = parse_field("from", self.from.as_deref().unwrap_or("start"))?;
        let from = ReadFrom {
            position: from.on(self.time.unwrap_or(Clock::Event).position()),
            epoch: 0,
            isolation: self.isolation(),
        };
        let mut positions = VecDeque::new();
        for partition in partitions {
            positions.push_back(match bookmarks.get(&partition) {
                Some(it) => PartitionPosition::at_bookmark(access, topic, partition, it).await,
                None => PartitionPosition::find(access, topic, partition, from).await?,
            });
        }
        // For a group a time only names an offset, so that no bookmark passes a record that was not read.
        let not_before = match from.position {
            Position::EventTime(time) if self.group.is_none() => Some(time),
            _ => None,
        };
        Ok(Cursor {
            topic: topic.def.id,
            is_whole: self.partition.is_none(),
            not_before,
            positions,
        })
    }
}

fn parse_partitions(text: &str) -> Result<Vec<u32>> {
    let mut all = BTreeSet::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let range = first.trim().parse().and_then(|first: u32| Ok(first..=last.trim().parse()?));
        let range = range.ok().filter(|it| !it.is_empty());
        let range = range.ok_or_else(|| invalid("`partition` is such as 0 or 1,4-7"))?;
        all.extend(range.take(MAX_PARTITIONS + 1));
        check_partition_count(all.len())?;
    }
    Ok(Vec::from_iter(all))
}
