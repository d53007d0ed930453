//! A disk that is really full. Each way of filling it meets each way of making room.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Signal, kill_process};
use tidelog_client::{
    Bookmark, Client, ErrorKind, NewRecord, NewTopic, Offset, Position, Source, TopicChange, Trim,
};

use super::{FILLER, MIB, stock};
use crate::rig::{Broker, Disk, Rig, Site, UnderLoad, in_time};
use crate::workload::Load;

const DISK_BYTES: u64 = 256 * MIB;
/// The default.
const RESERVE_BYTES: u64 = 128 * MIB;
/// The size of the topic that has to give way. It is all in one active segment. What is kept of it
/// has to be copied, so that must fit in the ballast, which is all that another file leaves.
const SPARE_BYTES: u64 = 8 * MIB;
const SPARE_RECORDS: u64 = SPARE_BYTES / FILLER.len() as u64;
/// What is left above the reserve for records to fill.
const ROOM_BYTES: u64 = 2 * MIB;
const LAG: &str = "min.compaction.lag.ms";
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
enum Cause {
    /// Records, until the broker refuses them.
    Records,
    /// Another program's file, to the last byte.
    OtherFile,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Remedy {
    Trim,
    Compact,
    Delete,
}

pub async fn run(site: &Site) -> Result<()> {
    let disk = Disk::tmpfs(site, DISK_BYTES)?;
    let mut broker = Broker::new(site, disk.path());
    broker.set("data.reserve", RESERVE_BYTES);
    let load = Load { pause: Duration::from_millis(50), patience: PATIENCE, ..Load::default() };
    let mut rig = Rig::start(site, broker, load).await?;
    for cause in [Cause::Records, Cause::OtherFile] {
        for remedy in [Remedy::Trim, Remedy::Compact, Remedy::Delete] {
            let round = round(&mut rig, &disk, cause, remedy).await;
            round.with_context(|| format!("with the cause {cause:?} and the remedy {remedy:?}"))?;
        }
    }
    println!("  full 6 times: of records and of another file, for trim, compaction and delete");
    rig.finish().await
}

async fn round(rig: &mut Rig, disk: &Disk, cause: Cause, remedy: Remedy) -> Result<()> {
    let (client, other_file) = (rig.client.clone(), disk.path().join("other"));
    let admin = client.admin();
    let policy = if remedy == Remedy::Compact { "compact" } else { "delete" };
    // The lag keeps the broker from making room before it is asked to.
    let spare = NewTopic::new("spare").set(LAG, "1h");
    admin.create_topic(spare.set("cleanup.policy", policy)).await?;
    admin.create_topic("bulk").await?;
    in_time("stocking a topic", stock(&client, "spare", SPARE_BYTES)).await?;

    // One that is made after the room has been measured would take more than a remedy frees.
    for name in ["ballast", "journal-0", "journal-1"] {
        let path = disk.path().join("data").join(name);
        let is_made = || path.metadata().is_ok_and(|it| it.len() > 0);
        rig.until(name, async |_| Ok((!is_made()).then(|| format!("{path:?}")))).await?;
    }
    let other_bytes = match cause {
        Cause::Records => {
            DISK_BYTES.saturating_sub(disk.used_bytes()? + RESERVE_BYTES + ROOM_BYTES)
        }
        Cause::OtherFile => u64::MAX,
    };
    // A broker that measured the disk just before it filled would give its ballast to the other file.
    kill_process(rig.broker.pid(), Signal::STOP)?;
    let written = write_up_to(other_bytes, &other_file);
    kill_process(rig.broker.pid(), Signal::CONT)?;
    written?;
    if let Cause::OtherFile = cause {
        let ballast = disk.path().join("data/ballast");
        let is_kept = async |_: &mut Rig| Ok(ballast.exists().then(|| format!("{ballast:?}")));
        rig.until("the broker to give up its ballast", is_kept).await?;
    }
    let full = Instant::now();
    // The workload's own compaction frees a little now and then, which has to be taken again.
    rig.until("refusals", async |rig| {
        in_time("filling the disk", fill_with_records(&client)).await?;
        Ok(rig.workload.unrefused_since(full))
    })
    .await?;
    in_time("using a full disk", read_and_bookmark(&client, Offset(1))).await?;
    // The other remedies have to work without the help of a restart.
    if remedy == Remedy::Delete {
        rig.kill()?;
        rig.revive().await?;
        in_time("using a full disk after a restart", read_and_bookmark(&client, Offset(2))).await?;
    }

    in_time("making room", make_room(&client, remedy)).await?;
    if remedy != Remedy::Delete {
        rig.until("the topic to shrink", async |_| {
            let bytes = admin.describe_topic("spare").await?.partitions[0].bytes;
            Ok((bytes > SPARE_BYTES * 3 / 4).then(|| format!("it has {bytes} bytes")))
        })
        .await?;
    }
    if let Cause::OtherFile = cause {
        // It has taken the reserve too, which is more than any remedy frees.
        File::create(&other_file)?;
    }
    in_time("using the room", stock(&client, "bulk", SPARE_BYTES / 8)).await?;
    rig.progress().await.context("writes did not resume")?;

    fs::remove_file(other_file)?;
    admin.delete_topic("bulk").await?;
    if remedy != Remedy::Delete {
        let expected = if remedy == Remedy::Trim { SPARE_RECORDS / 2 } else { 1 };
        in_time("reading what is left", expect_records(&client, expected)).await?;
        admin.delete_topic("spare").await?;
    }
    Ok(())
}

/// Makes a file of this size, or of whatever fits.
fn write_up_to(bytes: u64, path: &Path) -> Result<()> {
    let mut file = File::create(path)?;
    for _ in 0..bytes / FILLER.len() as u64 {
        match file.write_all(&FILLER) {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => break,
            written => written?,
        }
    }
    Ok(())
}

/// Writes until a record is refused by name.
async fn fill_with_records(client: &Client) -> Result<()> {
    let producer = client.producer_builder().delivery_timeout(PATIENCE / 2).build();
    loop {
        match async { producer.send(NewRecord::new("bulk").value(&FILLER)).await?.await }.await {
            Ok(_) => {}
            Err(error) => match error.kind() {
                ErrorKind::DiskFull => return Ok(()),
                // A busy machine has outlasted the timeout.
                ErrorKind::OutcomeUnknown | ErrorKind::Unavailable => {}
                kind => bail!("a record was refused with {kind:?}: {error}"),
            },
        }
    }
}

async fn read_and_bookmark(client: &Client, offset: Offset) -> Result<()> {
    expect_records(client, SPARE_RECORDS).await?;
    client.admin().commit("frugal", [Bookmark::new("spare", 0, offset)]).await?;
    let found = client.admin().bookmarks("frugal", &["spare"]).await?;
    ensure!(found.iter().map(|it| it.offset).eq([offset]), "the bookmarks are {found:?}");
    Ok(())
}

/// The spare topic has to hold its last `count` records, and no others.
async fn expect_records(client: &Client, count: u64) -> Result<()> {
    let source = Source::topic("spare").until(Position::End);
    let (mut consumer, mut offsets) = (client.consumer().subscribe(source).build().await?, vec![]);
    while let Some(record) = consumer.next().await.transpose()? {
        offsets.push(record.offset().0);
    }
    let expected = SPARE_RECORDS - count..SPARE_RECORDS;
    ensure!(offsets.iter().copied().eq(expected.clone()), "read {offsets:?}, not {expected:?}");
    Ok(())
}

async fn make_room(client: &Client, remedy: Remedy) -> Result<()> {
    let (admin, middle) = (client.admin(), Offset(SPARE_RECORDS / 2));
    match remedy {
        Remedy::Trim => drop(admin.trim_topic("spare", Trim::before(middle)).await?),
        Remedy::Compact => {
            admin.alter_topic("spare", TopicChange::new().unset(LAG)).await?;
            admin.compact_topic("spare").await?;
        }
        Remedy::Delete => admin.delete_topic("spare").await?,
    }
    Ok(())
}
