//! Where a reader's query says to begin.

use std::collections::{BTreeSet, VecDeque};

use serde::Deserialize;
use tidelog_config::position::Place as Written;
use tidelog_protocol::{Isolation, Position, Result};

use super::cursor::{Cursor, MAX_PARTITIONS};
use super::place::Place;
use super::reply::invalid;
use super::request::{Clock, parse_field};
use tidelog_broker::access::Access;
use tidelog_broker::{Placed, Start, Topic};

/// The query of a page, an event stream or a socket.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reading {
    from: Option<String>,
    time: Option<Clock>,
    partition: Option<String>,
    pub group: Option<String>,
    pub cursor: Option<String>,
    pub uncommitted: bool,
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

impl Reading {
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
}

/// The cursor that a query without one means.
pub fn begin(
    broker: &Access,
    topic: &Topic,
    isolation: Isolation,
    query: &Reading,
    mut bookmarks: Vec<Placed>,
) -> Result<Cursor> {
    let partitions = match &query.partition {
        Some(text) => parse_partitions(text)?,
        None => check_count(topic.def.partitions() as usize)
            .map(|()| (0..topic.def.partitions()).collect())?,
    };
    let from: Written = parse_field("from", query.from.as_deref().unwrap_or("start"))?;
    let from = Start {
        position: from.on(query.time.unwrap_or(Clock::Event).position()),
        epoch: 0,
        isolation,
    };
    bookmarks.retain(|it| it.topic.def.id == topic.def.id);
    let mut places = VecDeque::new();
    for partition in partitions {
        places.push_back(match bookmarks.iter().find(|it| it.partition == partition) {
            Some(it) => Place::at_bookmark(broker, topic, partition, &it.bookmark),
            None => Place::find(broker, topic, partition, from)?,
        });
    }
    // For a group a time only names an offset, so that no bookmark passes a record that was not read.
    let not_before = match from.position {
        Position::EventTime(time) if query.group.is_none() => Some(time),
        _ => None,
    };
    Ok(Cursor { topic: topic.def.id, is_whole: query.partition.is_none(), not_before, places })
}

fn parse_partitions(text: &str) -> Result<Vec<u32>> {
    let mut all = BTreeSet::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let range = first.trim().parse().and_then(|first: u32| Ok(first..=last.trim().parse()?));
        let range = range.ok().filter(|it| !it.is_empty());
        all.extend(
            range
                .ok_or_else(|| invalid("`partition` is such as 0 or 1,4-7"))?
                .take(MAX_PARTITIONS + 1),
        );
        check_count(all.len())?;
    }
    Ok(Vec::from_iter(all))
}

pub fn check_count(partitions: usize) -> Result<()> {
    if partitions <= MAX_PARTITIONS {
        return Ok(());
    }
    Err(invalid(format!(
        "one reader takes at most {MAX_PARTITIONS} partitions; choose some with `partition`, such as 0-999"
    )))
}
