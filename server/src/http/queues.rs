//! The routes of queues. Like those of groups, they are answered by their coordinator's node.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidelog_broker::access::{Access, Coordinator, Received};
use tidelog_broker::{Depth, NewQueue, QueueStatus, QueuedRecord, threads};
use tidelog_config::position::Place;
use tidelog_config::units::parse_duration;
use tidelog_coordinator::queue::{Outcome, QueueChange, Settlement};
use tidelog_protocol::json::JsonRecord;
use tidelog_protocol::{Position, Result};

use super::page::push_record;
use super::reply::{Reply, encode_error, invalid, prepaid, to_json, to_list, with_json};
use super::request::{Caller, Json, Name, Query, as_text, parse_field};
use crate::net::forwarding::Task;
use crate::net::jobs::{ReceiveJobs, topic_of};
use crate::net::{Peer, Shared};

#[derive(Serialize, Deserialize)]
pub enum QueueRequest {
    List,
    Create(NewQueue),
    Describe { name: String },
    Alter { name: String, change: QueueChange },
    Delete { name: String },
    Redrive { name: String },
    Settle { name: String, settlements: Vec<GivenSettlement> },
}

impl Task for QueueRequest {
    const NAME: &str = "http-queue-request";
    type Reply = Bytes;

    fn coordinator(&self) -> Coordinator {
        Coordinator::Queues
    }

    fn is_repeatable(&self) -> bool {
        matches!(self, Self::List | Self::Describe { .. } | Self::Alter { .. })
    }

    async fn run(self, shared: &Shared, access: &Access, _: &Peer) -> Result<Bytes> {
        let (is_survey, work) = (matches!(self, Self::List), self.answer(access.clone()));
        if is_survey { shared.survey(work).await } else { threads::run_async(work).await }
    }
}

impl QueueRequest {
    async fn answer(self, access: Access) -> Result<Bytes> {
        Ok(match self {
            Self::List => {
                to_list("queues", access.list_queues(usize::MAX).await?.into_iter().map(encode))
            }
            Self::Create(new) => to_json(encode(access.create_queue(new).await?)),
            Self::Describe { name } => to_json(encode(access.describe_queue(&name).await?)),
            Self::Alter { name, change } => {
                to_json(encode(access.alter_queue(&name, &change).await?))
            }
            Self::Delete { name } => {
                access.delete_queue(&name).await.map(|()| to_json(json!({})))?
            }
            Self::Redrive { name } => {
                to_json(json!({ "records": access.redrive_queue(&name).await? }))
            }
            Self::Settle { name, settlements } => {
                let decoded =
                    settlements.iter().map(GivenSettlement::decode).collect::<Result<Vec<_>>>()?;
                let verdicts = settlements.iter().zip(access.settle(&name, &decoded).await?);
                to_list(
                    "lost",
                    verdicts.filter(|(_, is_settled)| !is_settled).map(|(it, _)| &it.receipt),
                )
            }
        })
    }
}

fn encode(QueueStatus { def, depth, error }: QueueStatus) -> Value {
    let Depth { waiting, delayed, in_flight, dead, expired, oldest_age } = depth;
    json!({
        "name": def.name,
        "topic": def.topic,
        "lease_ms": def.lease_ms,
        "attempts": def.max_attempts,
        "backoff_ms": def.backoff_ms,
        "order": def.is_ordered.then_some("key"),
        "filter": def.filter,
        "waiting": waiting,
        "delayed": delayed,
        "in_flight": in_flight,
        "dead": dead,
        "expired": expired,
        "oldest_age_ms": oldest_age.as_millis() as u64,
        "error": error.as_ref().map(encode_error),
    })
}

fn duration(field: &str, text: Option<String>) -> Result<Option<Duration>> {
    let parse = |text: String| {
        parse_duration(&text).map_err(|why| invalid(format!("`{field}` cannot be used: {why}")))
    };
    text.map(parse).transpose()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    lease: Option<String>,
    attempts: Option<u32>,
    backoff: Option<String>,
    filter: Option<String>,
}

impl Settings {
    fn decode(self) -> Result<QueueChange> {
        let (lease, backoff) = (duration("lease", self.lease)?, duration("backoff", self.backoff)?);
        Ok(QueueChange { lease, max_attempts: self.attempts, backoff, filter: self.filter })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Creation {
    name: String,
    topic: String,
    from: Option<Value>,
    order: Option<Order>,
    lease: Option<String>,
    attempts: Option<u32>,
    backoff: Option<String>,
    filter: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Order {
    Key,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settlements {
    settlements: Vec<GivenSettlement>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GivenSettlement {
    receipt: String,
    outcome: Outcome,
    #[serde(default)]
    error: String,
}

impl GivenSettlement {
    fn decode(&self) -> Result<Settlement> {
        Ok(Settlement {
            receipt: self.receipt.parse()?,
            outcome: self.outcome,
            error: self.error.clone(),
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReceiveQuery {
    #[serde(default)]
    limit: u32,
    wait: Option<String>,
}

async fn answer(caller: Caller, request: QueueRequest) -> Reply {
    Ok(with_json(caller.on_coordinator(request).await?))
}

pub async fn list(caller: Caller) -> Reply {
    answer(caller, QueueRequest::List).await
}

pub async fn create(caller: Caller, Json(creation): Json<Creation>) -> Reply {
    let Creation { name, topic, from, order, lease, attempts, backoff, filter } = creation;
    let from = from.map(|it| parse_field::<Place>("from", &as_text(&it))).transpose()?;
    let from = from.map_or(Position::Start, |place| place.on(Position::EventTime));
    let settings = Settings { lease, attempts, backoff, filter }.decode()?;
    let new = NewQueue { name, topic, from, is_ordered: order.is_some(), settings };
    let mut response = answer(caller, QueueRequest::Create(new)).await?;
    *response.status_mut() = http::StatusCode::CREATED;
    Ok(response)
}

pub async fn describe(caller: Caller, Name(name): Name) -> Reply {
    answer(caller, QueueRequest::Describe { name }).await
}

pub async fn alter(caller: Caller, Name(name): Name, Json(settings): Json<Settings>) -> Reply {
    answer(caller, QueueRequest::Alter { name, change: settings.decode()? }).await
}

pub async fn delete(caller: Caller, Name(name): Name) -> Reply {
    answer(caller, QueueRequest::Delete { name }).await
}

pub async fn redrive(caller: Caller, Name(name): Name) -> Reply {
    answer(caller, QueueRequest::Redrive { name }).await
}

pub async fn settle(caller: Caller, Name(name): Name, Json(body): Json<Settlements>) -> Reply {
    answer(caller, QueueRequest::Settle { name, settlements: body.settlements }).await
}

pub async fn receive(
    caller: Caller,
    Name(queue): Name,
    Query(query): Query<ReceiveQuery>,
) -> Reply {
    let max_wait = duration("wait", query.wait)?.unwrap_or_default();
    let task = ReceiveJobs { queue: queue.clone(), max_jobs: query.limit, max_wait };
    let Received { topic, partition_count, lease, jobs } = caller.on_coordinator(task).await?;
    let mut body = format!(r#"{{"lease_ms":{},"jobs":["#, lease.as_millis()).into_bytes();
    for (index, job) in jobs.iter().enumerate() {
        let QueuedRecord { offset, event_time, append_time, .. } = job.record;
        let (key, value) = (job.record.key.as_deref(), job.record.value.as_deref());
        let (topic, partition, headers) =
            (&topic_of(job, &queue, &topic), job.partition, job.record.headers());
        body.extend((index > 0).then_some(b','));
        // A receipt has only digits and dashes, so it needs no escaping.
        body.extend(
            format!(r#"{{"receipt":"{}","attempt":{},"record":"#, job.receipt, job.attempt).bytes(),
        );
        let shown =
            JsonRecord { topic, partition, offset, event_time, append_time, key, value, headers };
        push_record(&mut body, &shown, if job.is_redriven { 1 } else { partition_count });
        body.push(b'}');
    }
    body.extend(b"]}\n");
    Ok(prepaid("application/json", caller.charged(body)))
}
