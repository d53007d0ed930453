//! The broker's health, readiness, status and history.

use axum::Extension;
use axum::response::Response;
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use tidelog_broker::access::Access;
use tidelog_broker::meters::Traffic;
use tidelog_broker::{DiskState, Sample, threads};
use tidelog_protocol::{Result, Timestamp};

use super::reply::{Reply, encode_error, json, list};
use super::request::{Anonymous, Caller, Query};
use super::transactions::encode_metadata;

pub async fn health() -> &'static str {
    "ok\n"
}

/// This needs no login, so the reply names no topic or group.
pub async fn readiness(Extension(connection): Anonymous) -> (StatusCode, &'static str) {
    let shared = connection.listener.shared.clone();
    if shared.stop.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    } else if shared.access_control.cluster().is_some_and(|it| it.is_cut_off) {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "this node has lost touch with the majority of its cluster\n",
        )
    } else if !shared.access_control.has_caught_up() {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "this node's copies are still catching up, or its disk is in trouble\n",
        )
    } else if threads::run(move || shared.access_control.internal_outages().is_empty()).await {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "one of the broker's own logs is out of service\n")
    }
}

pub async fn status(caller: Caller) -> Reply {
    caller.survey(encode_status).await
}

async fn encode_status(access: Access) -> Result<Response> {
    let status = access.status(|_, _| {}).await?;
    let outages = status.outages.iter().map(|it| {
        json!({ "topic": it.topic, "partition": it.partition, "error": encode_error(&it.why) })
    });
    let worst_lag = status.worst_lag.map(|(group, lag, progress)| {
        json!({
            "group": group,
            "group_lag": status.worst_group_lag,
            "topic": lag.topic.def.name(),
            "partition": lag.partition,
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
        "certificate_error": access.certificate_error(),
        "free_bytes": status.free_bytes,
        "stored_bytes": status.stored_bytes,
        "topics": status.topics,
        "partitions": status.partitions,
        "groups": status.groups,
        "outages": Value::from_iter(outages),
        "worst_lag": worst_lag,
        "groups_with_unknown_lag": status.groups_with_unknown_lag,
        "oldest_transaction": status.oldest_transaction.map(|(id, it)| encode_metadata(&id, it)),
    })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Since {
    after: Option<i64>,
}

pub async fn history(caller: Caller, Query(Since { after }): Query<Since>) -> Reply {
    caller
        .call(move |access| {
            let samples = access.history(after.map_or(Timestamp::MIN, Timestamp))?.into_iter().map(
                |Sample { time, figures: it }| {
                    let mut sample = encode_traffic(it.traffic);
                    sample["time"] = time.0.into();
                    sample["free_bytes"] = it.free_bytes.into();
                    sample["stored_bytes"] = it.stored_bytes.into();
                    sample["connections"] = it.connections.into();
                    sample
                },
            );
            Ok(list("samples", samples))
        })
        .await
}

pub fn encode_traffic(totals: [u64; 4]) -> Value {
    Traffic::NAMES.into_iter().zip(totals).collect()
}
