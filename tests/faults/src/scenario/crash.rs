//! Power cuts and `kill -9`. The clients live through them all, and send again what was in flight.

use anyhow::{Context, Result, ensure};

use super::{MIB, wait_up_to};
use crate::rig::{Broker, Disk, Rig, Site, UnderLoad, Weather};
use crate::workload::Load;

pub async fn power(site: &Site, cuts: u32) -> Result<()> {
    let disk = Disk::ext4(site, 512 * MIB + u64::from(cuts) * 8 * MIB)?;
    let load = Load { has_power_cuts: true, ..Load::default() };
    let mut rig = Rig::start(site, Broker::new(site, disk.path()), load).await?;
    let mut bites = 0;
    for cut in 1..=cuts {
        let round = async {
            wait_up_to(600).await;
            match cut % 4 {
                // What the killed broker had not synced is still in the cache when the next one
                // acknowledges it to a producer that sends it again.
                1 => {
                    rig.kill()?;
                    rig.revive().await?;
                    wait_up_to(200).await;
                    bites += cut_power(&mut rig, &disk).await?;
                }
                2 => {
                    bites += cut_power(&mut rig, &disk).await?;
                    begin_recovery(&mut rig).await?;
                    cut_power(&mut rig, &disk).await?;
                }
                _ => bites += cut_power(&mut rig, &disk).await?,
            }
            rig.revive().await?;
            rig.progress().await
        };
        round.await.with_context(|| format!("at cut {cut}"))?;
    }
    println!("  {cuts} power cuts under load, and {} more during a start", (cuts + 2) / 4);
    println!("  {bites} of the {cuts} lost a file that was left unsynced to show that they bite");
    ensure!(bites > 0, "the cuts lose nothing here, and so they show nothing");
    rig.finish().await
}

pub async fn kill(site: &Site, kills: u32) -> Result<()> {
    let mut rig = Rig::start(site, Broker::new(site, &site.folder), Load::default()).await?;
    for kill in 1..=kills {
        let round = async {
            wait_up_to(600).await;
            rig.kill()?;
            if kill % 4 == 2 {
                begin_recovery(&mut rig).await?;
                rig.kill()?;
            }
            rig.revive().await?;
            rig.progress().await
        };
        round.await.with_context(|| format!("at kill {kill}"))?;
    }
    println!("  {kills} kills under load, and {} more during a start", (kills + 2) / 4);
    rig.finish().await
}

async fn begin_recovery(rig: &mut Rig) -> Result<()> {
    rig.broker.spawn()?;
    wait_up_to(100).await;
    Ok(())
}

/// Leaves the broker dead and the disk mounted again. Returns 1 if unsynced data was seen to go.
async fn cut_power(rig: &mut Rig, disk: &Disk) -> Result<u32> {
    let canary = disk.write_canary()?;
    rig.broker.ensure_alive()?;
    // An fsync that overlaps the shutdown can report success for data that is lost, which no real
    // power cut would let the broker pass on. So nothing that it says from here on is delivered.
    rig.proxy.set(Weather::RepliesStalled);
    rig.proxy.point_at(None);
    disk.cut_power()?;
    rig.broker.bury();
    rig.proxy.cut().await;
    rig.proxy.set(Weather::Clear);

    disk.remount()?;
    Ok(canary.is_lost().into())
}
