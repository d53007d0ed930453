//! Moving a group's bookmarks.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidelog_broker::access::Access;
use tidelog_broker::{Move, ReadFrom, Seek, SeekTo};
use tidelog_config::position::Destination;
use tidelog_protocol::{Offset, Result};

use super::reply::{invalid, to_list};
use super::request::{Clock, as_text, parse_field};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    topic: String,
    to: Option<Value>,
    time: Option<Clock>,
    #[serde(default)]
    partitions: Vec<u32>,
    #[serde(default)]
    offsets: Vec<PartitionOffset>,
    #[serde(default)]
    dry_run: bool,
    #[serde(default)]
    force: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct PartitionOffset {
    partition: u32,
    offset: u64,
}

fn parse_destination(to: &Value, time: Option<Clock>) -> Result<SeekTo<'static>> {
    Ok(match parse_field("to", &as_text(to))? {
        Destination::Forward(by) => SeekTo::Shift(by),
        Destination::At(place) => {
            let position = place.on(time.unwrap_or(Clock::Event).position());
            SeekTo::Position(ReadFrom { position, ..ReadFrom::default() })
        }
    })
}

fn encode(Move { partition, old, new, skipped, repeated }: Move) -> Value {
    json!({
        "partition": partition,
        "old_offset": old.map(|it| it.0),
        "new_offset": new.0,
        "skipped": skipped,
        "repeated": repeated,
    })
}

pub async fn seek(access: Access, group: String, body: Request) -> Result<Bytes> {
    let Request { topic, to, time, partitions, offsets, dry_run, force } = body;
    let by_partition: BTreeMap<_, _> =
        offsets.iter().map(|it| (it.partition, Offset(it.offset))).collect();
    if by_partition.len() < offsets.len() {
        return Err(invalid("`offsets` names a partition twice"));
    }
    let to = match (to, by_partition.is_empty()) {
        (Some(to), true) => parse_destination(&to, time)?,
        (None, false) if time.is_none() && partitions.is_empty() => SeekTo::Offsets(&by_partition),
        _ => {
            return Err(invalid(
                "a seek has either `to`, with any `time` and `partitions`, or `offsets`",
            ));
        }
    };
    let seek = Seek { partitions: &partitions, to, dry_run, force };
    let moves = access.seek(&group, &*access.topic(&topic, "")?, seek).await?;
    Ok(to_list("moves", moves.into_iter().map(encode)))
}
