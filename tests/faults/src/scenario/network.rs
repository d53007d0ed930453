//! Connections that stall, tear in the middle of a message, and are cut with replies on their way.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::sleep;

use super::wait_up_to;
use crate::rig::{Broker, Rig, Site, UnderLoad, Weather};
use crate::workload::Load;

/// Short, so that some records are given up with their outcome unknown.
const PATIENCE: Duration = Duration::from_secs(1);
const BRIEF: Duration = Duration::from_millis(300);
const LONG: Duration = Duration::from_millis(1500);

/// A spell of weather, and whether every connection is cut at its end.
const FAULTS: [(Weather, Duration, bool); 8] = [
    (Weather::RepliesStalled, BRIEF, true),
    (Weather::RequestsTorn, BRIEF, false),
    (Weather::Stalled, LONG, false),
    (Weather::RepliesTorn, BRIEF, false),
    (Weather::Clear, BRIEF, true),
    (Weather::RepliesStalled, LONG, true),
    (Weather::Stalled, BRIEF, true),
    (Weather::RepliesStalled, LONG, false),
];

pub async fn run(site: &Site, count: u32) -> Result<()> {
    let load = Load { patience: PATIENCE, ..Load::default() };
    let mut rig = Rig::start(site, Broker::new(site, &site.folder), load).await?;
    for (number, (weather, spell, cuts)) in (1..=count).zip(FAULTS.into_iter().cycle()) {
        wait_up_to(200).await;
        rig.proxy.set(weather);
        sleep(spell).await;
        if cuts {
            rig.proxy.cut().await;
        }
        rig.proxy.set(Weather::Clear);
        rig.progress().await.with_context(|| format!("after fault {number}, {weather:?}"))?;
    }
    println!("  {count} faults");
    rig.workload.print_worst_stalls();
    rig.finish().await
}
