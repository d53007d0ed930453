//! The work that the broker does by itself. Each chore has a loop of its own, so that a long one
//! delays no other.

use std::time::Duration;

use tidelog_protocol::Result;

use super::{Broker, history};

pub struct BackgroundTask {
    pub name: &'static str,
    /// The pause between one run and the next.
    pub interval: Duration,
    pub run: fn(&Broker) -> Result<()>,
}

/// A sync starts at the first run after its oldest write has waited for the patience, and so within
/// a second. Waiting lets a burst finish before the disk competes with it for the CPU.
const FLUSH_INTERVAL: Duration = Duration::from_millis(125);
const FLUSH_PATIENCE: Duration = Duration::from_millis(700);
const QUARTER_OF_A_SECOND: Duration = Duration::from_millis(250);
const HALF_A_SECOND: Duration = Duration::from_millis(500);
const SECOND: Duration = Duration::from_secs(1);

pub const BACKGROUND_TASKS: &[BackgroundTask] = &[
    BackgroundTask { name: "syncing", interval: FLUSH_INTERVAL, run: flush },
    BackgroundTask {
        name: "journalling",
        interval: FLUSH_INTERVAL,
        run: |it| it.storage.turn_journal(SECOND),
    },
    BackgroundTask {
        name: "retention",
        interval: HALF_A_SECOND,
        run: |broker| broker.storage.maintain(),
    },
    BackgroundTask { name: "compaction", interval: SECOND, run: clean },
    BackgroundTask { name: "indexing keys", interval: SECOND, run: Broker::index_keys },
    BackgroundTask { name: "freeing disk", interval: QUARTER_OF_A_SECOND, run: reap },
    BackgroundTask { name: "closing files", interval: Duration::from_secs(5), run: close_files },
    BackgroundTask {
        name: "scrubbing",
        interval: SECOND,
        run: |it| it.storage.scrub(&it.settings.scrub),
    },
    BackgroundTask { name: "changing topics", interval: SECOND, run: Broker::catch_up },
    BackgroundTask {
        name: "reloading accounts",
        interval: Duration::from_secs(5),
        run: Broker::publish_accounts,
    },
    BackgroundTask { name: "sampling", interval: history::INTERVAL, run: Broker::take_sample },
    BackgroundTask { name: "bookmark expiry", interval: SECOND, run: Broker::expire_bookmarks },
    BackgroundTask {
        name: "tending groups",
        interval: QUARTER_OF_A_SECOND,
        run: Broker::tend_groups,
    },
    BackgroundTask {
        name: "ending transactions",
        interval: QUARTER_OF_A_SECOND,
        run: Broker::tend_transactions,
    },
    BackgroundTask {
        name: "producer expiry",
        interval: Duration::from_secs(10),
        run: forget_producers,
    },
];

fn flush(broker: &Broker) -> Result<()> {
    broker.storage.flush(FLUSH_PATIENCE);
    Ok(())
}

fn clean(broker: &Broker) -> Result<()> {
    broker.storage.clean();
    Ok(())
}

fn reap(broker: &Broker) -> Result<()> {
    broker.storage.reap();
    Ok(())
}

fn close_files(broker: &Broker) -> Result<()> {
    broker.storage.store.close_unused();
    Ok(())
}

fn forget_producers(broker: &Broker) -> Result<()> {
    let cutoff = broker.expiry_time().minus(broker.settings.producers.ttl);
    for replica in broker.storage.replicas() {
        replica.visit(|partition| partition.forget_producers(cutoff));
    }
    broker.abort_orphans().and(broker.forget_transactional_ids())
}
