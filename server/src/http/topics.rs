//! Managing topics.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::to_raw_value;
use serde_json::{Value, json};
use tidelog_broker::access::Access;
use tidelog_broker::cluster::NodeId;
use tidelog_broker::{Placement, ReadFrom, Topic, TopicFigures};
use tidelog_config::position::Place;
use tidelog_coordinator::catalog::{Alteration, NewTopic, TopicDef};
use uuid::Uuid;

use super::overview::encode_traffic;
use super::reply::{self, Reply, created, done, encode_error, json};
use super::request::{Caller, Clock, Json, Name, as_text, parse_field};

type Settings = BTreeMap<String, Value>;

fn decode_settings(settings: Settings) -> BTreeMap<String, String> {
    settings.into_iter().map(|(key, value)| (key, as_text(&value))).collect()
}

fn encode(access: &Access, topic: &Topic, figures: &BTreeMap<Uuid, TopicFigures>) -> Value {
    let figures = figures.get(&topic.def.id).copied().unwrap_or_default();
    let shown = access.with_visible_settings(&topic.def);
    json!({
        "name": topic.def.name(),
        "id": topic.def.id.to_string(),
        "partition_count": topic.def.partitions(),
        "bytes": figures.bytes,
        "settings": shown.map(TopicDef::all_settings).unwrap_or_default(),
        "overridden": Vec::from_iter(shown.into_iter().flat_map(TopicDef::overridden)),
        "traffic": encode_traffic(figures.traffic),
    })
}

pub async fn list(caller: Caller) -> Reply {
    caller
        .survey(|access| async move {
            let figures = access.topic_figures(None).await;
            // Each topic is turned into text at once, which takes a tenth of the memory of a `Value`.
            let to_text =
                |topic| to_raw_value(&encode(&access, topic, &figures)).expect("it is JSON");
            Ok(reply::list("topics", access.topics().iter().map(|topic| to_text(topic))))
        })
        .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Creation {
    name: String,
    partitions: Option<u32>,
    replicas: Option<u32>,
    #[serde(default)]
    settings: Settings,
    #[serde(default)]
    if_not_exists: bool,
}

pub async fn create(caller: Caller, Json(body): Json<Creation>) -> Reply {
    caller
        .call_async(|access| async move {
            let Creation { name, partitions, replicas, settings, if_not_exists } = body;
            let new = NewTopic { name, partitions, replicas, settings: decode_settings(settings) };
            let (topic, is_new) = access.create_topic(new, if_not_exists).await?;
            let topic = encode(&access, &topic, &access.topic_figures(Some(&topic)).await);
            Ok(if is_new { created(topic) } else { json(topic) })
        })
        .await
}

#[derive(Serialize)]
struct Description {
    #[serde(flatten)]
    topic: Value,
    partitions: Vec<Partition>,
}

#[derive(Serialize)]
struct Partition {
    partition: u32,
    start_offset: u64,
    stable_offset: u64,
    end_offset: u64,
    records: u64,
    bytes: u64,
    segments: u64,
    leader: Option<NodeId>,
    replicas: Vec<NodeId>,
    in_sync: Vec<NodeId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    held_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Value>,
}

pub async fn describe(caller: Caller, Name(name): Name) -> Reply {
    caller
        .call_async(|access| async move {
            let topic = access.topic(&name, "")?;
            let partitions =
                (0..).zip(access.describe_partitions(&topic).await).map(|(partition, stats)| {
                    let error = stats.as_ref().err().map(encode_error);
                    let stats = stats.unwrap_or_default();
                    let Placement { leader, replicas, in_sync, .. } = topic.placement(partition);
                    Partition {
                        partition,
                        start_offset: stats.start.0,
                        stable_offset: stats.last_stable.0,
                        end_offset: stats.high_watermark.0,
                        records: stats.records,
                        bytes: stats.bytes,
                        segments: stats.segments,
                        leader,
                        replicas,
                        in_sync,
                        held_by: stats.held_by,
                        error,
                    }
                });
            Ok(json(Description {
                topic: encode(&access, &topic, &access.topic_figures(Some(&topic)).await),
                partitions: partitions.collect(),
            }))
        })
        .await
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Change {
    partitions: Option<u32>,
    replicas: Option<u32>,
    set: Settings,
    unset: Vec<String>,
    dry_run: bool,
}

pub async fn alter(caller: Caller, Name(name): Name, Json(body): Json<Change>) -> Reply {
    caller
        .call_async(|access| async move {
            let Change { partitions, replicas, set, unset, dry_run } = body;
            let change = Alteration { partitions, replicas, set: decode_settings(set), unset };
            let altered = access.alter_topic(&name, &change, dry_run).await?;
            let settings = access.with_visible_settings(&altered.def).map(TopicDef::all_settings);
            Ok(json(json!({
                "settings": settings.unwrap_or_default(),
                "partition_count": altered.def.partitions(),
                "records_removed": altered.records_removed,
                "records_compacted": altered.records_compacted,
                "records_unexamined": altered.records_unexamined,
            })))
        })
        .await
}

pub async fn delete(caller: Caller, Name(name): Name) -> Reply {
    caller.call_async(|access| async move { access.delete_topic(&name).await.map(done) }).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trim {
    before: Value,
    time: Option<Clock>,
    #[serde(default)]
    partitions: Vec<u32>,
    #[serde(default)]
    dry_run: bool,
}

pub async fn trim(caller: Caller, Name(name): Name, Json(body): Json<Trim>) -> Reply {
    caller
        .call_async(|access| async move {
            let before: Place = parse_field("before", &as_text(&body.before))?;
            let position = before.on(body.time.unwrap_or(Clock::Append).position());
            let (topic, before) =
                (access.topic(&name, "")?, ReadFrom { position, ..ReadFrom::default() });
            let trimmed = access.trim(&topic, &body.partitions, before, body.dry_run).await?;
            let partitions = trimmed.iter().map(|it| {
                json!({
                    "partition": it.partition,
                    "old_start_offset": it.old_start.0,
                    "start_offset": it.start.0,
                    "records": it.records,
                })
            });
            Ok(reply::list("partitions", partitions))
        })
        .await
}

pub async fn compact(caller: Caller, Name(name): Name) -> Reply {
    caller
        .call_async(|access| async move {
            let [before, after] = access.compact(&*access.topic(&name, "")?).await?;
            Ok(json(json!({
                "records_before": before.records,
                "records_after": after.records,
                "bytes_before": before.bytes,
                "bytes_after": after.bytes,
            })))
        })
        .await
}
