//! The metrics of queues, which only their coordinator's node has.

use tidelog_broker::Depth;
use tidelog_broker::access::{Access, Coordinator};

use super::family::Families;

/// Past `metrics.max_lags`, the first queues by name are kept, so every scrape has the same series.
pub async fn add(all: &mut Families, access: &Access) {
    if !access.has_coordinator(Coordinator::Queues) {
        return;
    }
    // A coordinator that is out of service is counted among the partitions that are.
    let queues = access.list_queues(access.settings().metrics.max_lags).await.unwrap_or_default();
    let mut gauge = |name, help, value: fn(&Depth) -> f64| {
        let family = all.gauge(name, help);
        queues.iter().for_each(|it| family.add([("queue", &it.def.name)], value(&it.depth)));
    };
    gauge("queue_waiting_records", "Records that are due, and wait for a worker", |it| {
        it.waiting as f64
    });
    gauge("queue_delayed_records", "Records that wait for their time", |it| it.delayed as f64);
    gauge("queue_in_flight_records", "Records that workers have", |it| it.in_flight as f64);
    gauge("queue_dead_records", "Dead letters that have not been handed back", |it| it.dead as f64);
    gauge("queue_expired_records", "Records that have ever expired unhandled", |it| {
        it.expired as f64
    });
    gauge("queue_oldest_seconds", "How long the oldest waiting record has been due", |it| {
        it.oldest_age.as_secs_f64()
    });
}
