//! The broker as a whole.

use std::collections::BTreeMap;

use http::StatusCode;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tidelog_protocol::Timestamp;

use super::lag::TotalLag;
use super::reply::{Reply, encode_error, json};
use super::request::{Caller, Query, Visit};
use super::transactions::encode_metadata;
use tidelog_broker::meters::Traffic;
use tidelog_broker::{DiskState, threads};

pub async fn health() -> &'static str {
    "ok\n"
}

/// It needs no login, so it names nothing.
pub async fn readiness(Visit(front): Visit) -> (StatusCode, &'static str) {
    let shared = front.site.shared.clone();
    match shared.stop.is_cancelled() {
        true => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        false
            if threads::run(move || shared.access_control.internal_outages().pop())
                .await
                .is_some() =>
        {
            (StatusCode::SERVICE_UNAVAILABLE, "one of the broker's own logs is out of service\n")
        }
        false => (StatusCode::OK, "ok\n"),
    }
}

pub async fn status(caller: Caller) -> Reply {
    caller.survey(|broker| async move {
        let mut totals = BTreeMap::new();
        let status = broker.status(|group, standings| {
            totals.insert(group.to_owned(), TotalLag::of(standings));
        }).await?;
        let outages = status.outages.iter().map(|it| json!({ "topic": it.topic, "partition": it.partition, "error": encode_error(&it.why) }));
        let worst_lag = status.worst_lag.map(|(group, standing, progress)| {
            json!({
                "group": group,
                "group_lag": totals[&group].exact().map(|it| it.records),
                "topic": standing.topic.def.name(),
                "partition": standing.partition,
                "lag": progress.lag,
                "lag_ms": progress.age.as_millis() as u64,
            })
        });
        let disk = match status.disk {
            DiskState::Ok => "ok",
            DiskState::Low => "low",
            DiskState::Full => "full",
        };
        Ok(json(json!({
            "version": env!("CARGO_PKG_VERSION"),
            "uptime_ms": status.uptime.as_millis() as u64,
            "disk": disk,
            "certificate_error": broker.certificate_error(),
            "free_bytes": status.free_bytes,
            "stored_bytes": status.stored_bytes,
            "topics": status.topics,
            "partitions": status.partitions,
            "groups": status.groups,
            "outages": Value::from_iter(outages),
            "worst_lag": worst_lag,
            "groups_with_unknown_lag": totals.values().filter(|it| !it.is_complete).count(),
            "oldest_transaction": status.oldest_transaction.map(|(id, it)| encode_metadata(&id, it)),
        })))
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Since {
    after: Option<i64>,
}

pub async fn history(caller: Caller, Query(Since { after }): Query<Since>) -> Reply {
    caller
        .call(move |broker| {
            let samples =
                broker.history(after.map_or(Timestamp::MIN, Timestamp))?.into_iter().map(|it| {
                    let mut sample = encode_traffic(it.traffic);
                    sample["time"] = it.time.0.into();
                    sample["free_bytes"] = it.free_bytes.into();
                    sample["stored_bytes"] = it.stored_bytes.into();
                    sample["connections"] = it.connections.into();
                    sample
                });
            Ok(json(json!({ "samples": Value::from_iter(samples) })))
        })
        .await
}

pub fn encode_traffic(totals: [u64; 4]) -> Value {
    Map::from_iter(
        Traffic::NAMES.into_iter().zip(totals).map(|(name, total)| (name.into(), total.into())),
    )
    .into()
}
