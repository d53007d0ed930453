//! A disk that is really full. Each way of filling it meets each way of making room.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tidelog_client::{
    Bookmark, Client, ErrorKind, NewRecord, NewTopic, Offset, Position, Source, Trim,
};

use super::{FILLER, MIB, stock};
use crate::rig::{Broker, Disk, Rig, Site, in_time};
use crate::workload::Load;

const DISK_BYTES: u64 = 80 * MIB;
const RESERVE_BYTES: u64 = 16 * MIB;
/// The size of the topic that has to give way. It is all in one active segment.
const SPARE_BYTES: u64 = 16 * MIB;
const SPARE_RECORDS: u64 = SPARE_BYTES / FILLER.len() as u64;
const PATIENCE: Duration = Duration::from_secs(1);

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
    let mut rig = Rig::start(site, broker, Load { patience: PATIENCE, ..Load::default() }).await?;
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
    admin.create_topic(NewTopic::new("spare").set("cleanup.policy", policy)).await?;
    admin.create_topic("bulk").await?;
    in_time("stocking a topic", stock(&client, "spare", SPARE_BYTES)).await?;

    if let Cause::OtherFile = cause {
        fill_with_file(&other_file)?;
    }
    in_time("filling the disk", fill_with_records(&client)).await?;
    let full = Instant::now();
    rig.until("refusals", async |rig| Ok(rig.workload.unrefused_since(full))).await?;
    in_time("using a full disk", read_and_bookmark(&client, Offset(1))).await?;
    // The other remedies have to work without the help of a restart.
    if remedy == Remedy::Delete {
        rig.kill()?;
        rig.revive().await?;
        in_time("using a full disk after a restart", read_and_bookmark(&client, Offset(2))).await?;
    }

    in_time("making room", make_room(&client, remedy)).await?;
    if let Cause::OtherFile = cause {
        fs::remove_file(other_file)?;
    }
    rig.progress().await.context("writes did not resume")?;

    admin.delete_topic("bulk").await?;
    if remedy != Remedy::Delete {
        let expected = if remedy == Remedy::Trim { SPARE_RECORDS / 2 } else { 1 };
        in_time("reading what is left", expect_records(&client, expected)).await?;
        admin.delete_topic("spare").await?;
    }
    Ok(())
}

fn fill_with_file(path: &Path) -> Result<()> {
    let mut file = File::create(path)?;
    loop {
        match file.write_all(&FILLER) {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => return Ok(()),
            written => written?,
        }
    }
}

/// Writes until a record is refused by name.
async fn fill_with_records(client: &Client) -> Result<()> {
    let producer = client.producer_builder().delivery_timeout(PATIENCE / 4).build();
    let value = FILLER.repeat(4);
    loop {
        match async { producer.send(NewRecord::new("bulk").value(&value)).await?.await }.await {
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
        Remedy::Compact => drop(admin.compact_topic("spare").await?),
        Remedy::Delete => admin.delete_topic("spare").await?,
    }
    Ok(())
}
