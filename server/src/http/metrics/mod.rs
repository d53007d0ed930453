//! Metrics for Prometheus. Every label has a bounded number of values: only so many topics and lags
//! have series of their own, no partition has any, and the totals always count everything.

mod cluster;
mod family;
mod queues;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use tidelog_broker::DiskState;
use tidelog_broker::access::{Access, Status};
use tidelog_broker::meters::{Listener, ListenerMeters, Meters, Traffic, Work};
use tidelog_protocol::Result;

use super::lag::TotalLag;
use super::reply::Reply;
use super::request::Caller;
use crate::net::ClusterStatus;
use family::Families;

/// A group's lag on a topic: the records in all partitions, and the worst age.
type Lag = ([String; 2], u64, Duration);

pub async fn scrape(caller: Caller) -> Reply {
    let shared = (*caller).clone();
    caller
        .survey(|access| async move {
            let mut all = Families::default();
            survey(&mut all, &access).await?;
            add_work(&mut all, shared.meters());
            add_listeners(&mut all, shared.meters());
            if let Some(certificates) = &shared.certificates {
                all.gauge(
                    "tls_certificate_expiry_timestamp_seconds",
                    "When the broker's certificate expires",
                )
                .only(certificates.expires() as f64);
            }
            Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], all.encode())
                .into_response())
        })
        .await
}

async fn survey(all: &mut Families, access: &Access) -> Result<()> {
    let mut lags = Vec::new();
    let status = access
        .status(|group, partitions| {
            for run in partitions.chunk_by(|a, b| a.topic.def.id == b.topic.def.id) {
                let total = TotalLag::of(run);
                // With a partition out of service, a lag that is known to exist is still worth an
                // alert, but 0 would claim that the group has caught up.
                if total.is_complete || total.records > 0 {
                    let names = [group.to_owned(), run[0].topic.def.name().to_owned()];
                    lags.push((names, total.records, total.age));
                }
            }
        })
        .await?;
    add_status(all, access, &status);
    let limits = &access.settings().metrics;
    let omitted = [
        ("topic", status.topics.saturating_sub(limits.max_topics)),
        ("lag", lags.len().saturating_sub(limits.max_lags)),
    ];
    let family = all.gauge("metrics_omitted", "Topics and lags that have no series of their own");
    omitted.into_iter().for_each(|(kind, count)| family.add([("kind", kind)], count as f64));
    access
        .cluster()
        .iter()
        .for_each(|view| cluster::add(all, &ClusterStatus::of_cluster(access, view, false)));
    add_topics(all, access);
    queues::add(all, access).await;
    // Only the groups' coordinator has each lag, but every node knows the worst.
    let worst = status.worst_lag.map_or(Duration::ZERO, |(.., progress)| progress.age);
    add_lags(all, lags, worst, limits.max_lags);
    Ok(())
}

fn add_status(all: &mut Families, access: &Access, status: &Status) {
    all.gauge("build_info", "The release, as a label")
        .add([("version", env!("CARGO_PKG_VERSION"))], 1.0);
    let open_since = status.oldest_transaction.as_ref().and_then(|(_, it)| it.started_at);
    let open_ms = open_since.map_or(0, |since| (access.now().0 - since).max(0));
    let (settings, held_for) = (access.settings(), open_ms as f64 / 1e3);
    let (is_low, is_full) = (status.disk != DiskState::Ok, status.disk == DiskState::Full);
    let (reserve, unsynced) = (settings.data.reserve as f64, access.unsynced_bytes() as f64);
    let (free, max_connections) = (status.free_bytes as f64, settings.limits.connections as f64);
    for (name, help, value) in [
        ("uptime_seconds", "How long the broker has been running", status.uptime.as_secs_f64()),
        ("topics", "How many topics there are", status.topics as f64),
        ("partitions", "How many partitions there are", status.partitions as f64),
        ("groups", "How many groups there are", status.groups as f64),
        ("partitions_out_of_service", "Logs that take no writes", status.outages.len() as f64),
        ("oldest_transaction_seconds", "How long a transaction has held readers back", held_for),
        ("disk_free_bytes", "Free space on the data folder's file system", free),
        ("disk_reserve_bytes", "Free space that records may not use", reserve),
        ("disk_low", "Whether less than data.warn_free is free", is_low.into()),
        ("disk_full", "Whether records are refused for want of space", is_full.into()),
        ("stored_bytes", "The size of the topics' segments", status.stored_bytes as f64),
        ("unsynced_bytes", "What has been written and waits for a sync", unsynced),
        ("max_connections", "The value of limits.connections", max_connections),
    ] {
        all.gauge(name, help).only(value);
    }
}

/// Past `metrics.max_topics`, the first topics by name are kept, so every scrape has the same series.
fn add_topics(all: &mut Families, access: &Access) {
    let mut topics = access.topics();
    topics.truncate(access.settings().metrics.max_topics);
    for (index, name) in Traffic::NAMES.into_iter().enumerate() {
        let family = all
            .counter(&format!("topic_{name}"), &format!("The topic's {}", name.replace('_', " ")));
        topics.iter().for_each(|it| {
            family.add([("topic", it.def.name())], it.traffic.totals()[index] as f64)
        });
    }
    let family = all.gauge("topic_stored_bytes", "The size of the topic's segments");
    topics.iter().for_each(|it| family.add([("topic", it.def.name())], it.stored_bytes() as f64));
}

/// Past `limit`, the oldest lags are kept, since alerts watch those.
fn add_lags(all: &mut Families, mut lags: Vec<Lag>, worst: Duration, limit: usize) {
    lags.sort_by_key(|(.., age)| std::cmp::Reverse(*age));
    all.gauge("worst_lag_seconds", "The age of the oldest record that any group has yet to read")
        .only(worst.as_secs_f64());
    lags.truncate(limit);
    let family = all.gauge("group_lag_records", "Records that the group has yet to read");
    lags.iter().for_each(|([group, topic], lag, _)| {
        family.add([("group", group), ("topic", topic)], *lag as f64)
    });
    let family = all
        .gauge("group_lag_seconds", "The age of the oldest record that the group has yet to read");
    lags.iter().for_each(|([group, topic], _, age)| {
        family.add([("group", group), ("topic", topic)], age.as_secs_f64())
    });
}

fn add_work(all: &mut Families, meters: &Meters) {
    for (name, total) in Traffic::NAMES.into_iter().zip(meters.traffic.totals()) {
        all.counter(name, &format!("All topics' {}", name.replace('_', " "))).only(total as f64);
    }
    let family = all.histogram("fsync_duration_seconds", "How long a file's sync takes");
    family.add_histogram([("file", "segment")], &meters.storage.segment_syncs);
    family.add_histogram([("file", "journal")], &meters.storage.journal_syncs);
    all.histogram(
        "event_delay_seconds",
        "For each batch, the time from its latest event to its append",
    )
    .add_histogram([], &meters.event_delays.0);
    let family =
        all.counter("backpressure_seconds", "How long peers have been held back, added up");
    for (cause, time) in [
        ("memory", &meters.memory_waits),
        ("disk", &meters.disk_waits),
        ("quota", &meters.quota_waits),
    ] {
        family.add([("cause", cause)], time.seconds());
    }
    all.gauge(
        "last_backup_timestamp_seconds",
        "When the latest backup that was sent whole began, or 0 for none since the start",
    )
    .only(meters.last_backup.load(Relaxed) as f64 / 1e3);
    let family = all.counter("compactions", "Passes of the cleaner");
    family.add([("outcome", "ok")], meters.storage.compactions.get() as f64);
    family.add([("outcome", "failed")], meters.storage.failed_compactions.get() as f64);
    all.counter("compaction_seconds", "How long the cleaner has been at work")
        .only(meters.storage.compaction_time.seconds());
    all.counter("compaction_freed_bytes", "What the cleaner has removed")
        .only(meters.storage.compacted_bytes.get() as f64);
    all.counter("audit_lost_events", "Events that the audit log lacks")
        .only(meters.lost_audit_events.get() as f64);

    // A rate needs a zero to rise from, so the kinds that alerts watch start at 0.
    let mut errors = BTreeMap::from(
        ["corrupt", "disk_full", "outcome_unknown", "permission_denied", "unavailable"]
            .map(|kind| (kind, 0)),
    );
    errors.extend(meters.errors.lock().clone());
    let family = all.counter("errors", "Calls that have failed, by the kind of error");
    errors.iter().for_each(|(kind, count)| family.add([("kind", kind)], *count as f64));
}

fn add_listeners(all: &mut Families, meters: &Meters) {
    let each = Listener::ALL.map(|it| (("listener", it.as_str()), meters.of(it)));
    let family = all.gauge("connections", "Connections that are open");
    each.iter().for_each(|(label, it)| family.add([*label], it.connections() as f64));
    let mut count = |name, help, get: fn(&ListenerMeters) -> u64| {
        let family = all.counter(name, help);
        each.iter().for_each(|(label, it)| family.add([*label], get(it) as f64));
    };
    count("connections_accepted", "Connections that were accepted", |it| it.opened.get());
    count("connections_refused", "Connections that were refused at limits.connections", |it| {
        it.refused.get()
    });
    count("tls_handshake_failures", "TLS handshakes that failed", |it| it.failed_handshakes.get());
    count("logins", "Logins that succeeded", |it| it.logins.get());
    count("login_failures", "Logins that failed", |it| it.failed_logins.get());
    let family = all.histogram(
        "request_duration_seconds",
        "How long a request takes, with any wait that it asks for",
    );
    for ((label, it), work) in each.iter().flat_map(|it| Work::ALL.map(|work| (it, work))) {
        family.add_histogram([*label, ("kind", work.as_str())], it.requests(work));
    }
}
