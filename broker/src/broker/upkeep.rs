//! The work that the broker does by itself. Each chore has a loop of its own, so that a long one
//! delays no other.

use std::time::Duration;

use tidelog_protocol::Result;

use super::Broker;

pub struct Chore {
    pub name: &'static str,
    /// The pause between one run and the next.
    pub interval: Duration,
    pub run: fn(&Broker) -> Result<()>,
}

const HALF_A_SECOND: Duration = Duration::from_millis(500);
const SECOND: Duration = Duration::from_secs(1);

pub const CHORES: &[Chore] = &[
    Chore { name: "syncing", interval: HALF_A_SECOND, run: flush },
    Chore { name: "retention", interval: HALF_A_SECOND, run: |broker| broker.storage.maintain() },
    Chore { name: "compaction", interval: SECOND, run: clean },
    Chore { name: "changing topics", interval: SECOND, run: Broker::catch_up },
    Chore { name: "bookmark expiry", interval: SECOND, run: Broker::expire_bookmarks },
];

fn flush(broker: &Broker) -> Result<()> {
    broker.storage.flush();
    Ok(())
}

fn clean(broker: &Broker) -> Result<()> {
    broker.storage.clean();
    Ok(())
}
