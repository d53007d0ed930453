//! Everything at once, on both wires, against a broker with capped memory and a slow disk. The
//! broker has to live, and the well-behaved workload has to keep getting on.

use std::future::pending;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tidelog_client::{Client, NewRecord, NewTopic};
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::{FILLER, MIB, peers, stock};
use crate::rig::{
    Addresses, Broker, Cgroup, Disk, Process, Rig, Site, UnderLoad, in_time, output_of,
};
use crate::workload::Load;

const MEMORY_BYTES: u64 = 512 * MIB;
/// In bytes a second.
const DISK_SPEED: u64 = 20 * MIB;
const FLOODS_PER_WIRE: u32 = 4;
const FLOOD_SPEED: u64 = 10 * DISK_SPEED / (2 * FLOODS_PER_WIRE as u64);
/// How many records a second the client that is timed writes.
const TIMED_RATE: u64 = 50;
const BACKLOG_BYTES: u64 = 24 * MIB;
/// The sizes that half requests announce, and how many in a hundred announce each.
const SIZES: [(u32, usize); 5] =
    [(20 << 10, 60), (200 << 10, 25), (2 << 20, 12), (16 << 20, 2), (100 << 20, 1)];
/// How long the sender of a half request stays away once it has been closed.
const COMEBACK: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Scale {
    half_requests: usize,
    stuck_consumers: usize,
    duration: Duration,
}

pub const FULL: Scale =
    Scale { half_requests: 5000, stuck_consumers: 200, duration: Duration::from_secs(60) };
pub const SHORT: Scale =
    Scale { half_requests: 1000, stuck_consumers: 40, duration: Duration::from_secs(10) };

pub async fn run(site: &Site, scale: Scale) -> Result<()> {
    let disk = Disk::ext4(site, 4096 * MIB)?;
    let cgroup = Cgroup::new(MEMORY_BYTES, &disk, DISK_SPEED)?;
    let mut broker = Broker::new(site, disk.path());
    cgroup.confine(&mut broker);
    let load = Load { pause: Duration::from_millis(100), ..Load::default() };
    let mut rig = Rig::start(site, broker, load).await?;

    let flood = NewTopic::new("flood").partitions(FLOODS_PER_WIRE).set("segment.bytes", "32MiB");
    rig.client.admin().create_topic(flood.set("retention.bytes", "32MiB")).await?;
    rig.client.admin().create_topic("backlog").await?;
    rig.client.admin().create_topic("timed").await?;
    in_time("stocking a topic", stock(&rig.client, "backlog", BACKLOG_BYTES)).await?;

    let addresses = rig.broker.listening().await?;
    let mut peaks = Peaks::default();
    let outcome = besiege(site, &mut rig, addresses, scale, &mut peaks).await;
    let Peaks { anonymous_bytes, descriptors } = peaks;
    println!(
        "  peaks: {} MiB of anonymous memory, {descriptors} descriptors",
        anonymous_bytes / MIB
    );
    outcome?;

    rig.progress().await?;
    rig.workload.print_worst_stalls();
    rig.finish().await
}

#[derive(Default)]
struct Peaks {
    anonymous_bytes: u64,
    descriptors: u64,
}

impl Peaks {
    fn sample(&mut self, broker: &mut Broker) -> Result<()> {
        self.anonymous_bytes = self.anonymous_bytes.max(broker.anonymous_bytes()?);
        self.descriptors = self.descriptors.max(broker.descriptors()?);
        Ok(())
    }
}

/// Goes on for the scale's duration once all have connected, and until every worker has got
/// something done in the second half of that.
async fn besiege(
    site: &Site,
    rig: &mut Rig,
    addresses: Addresses,
    scale: Scale,
    peaks: &mut Peaks,
) -> Result<()> {
    let Scale { half_requests, stuck_consumers, duration } = scale;
    let start = Instant::now();
    let _kafka_floods = Process::spawn(
        Process::command(&site.kafka_clients)
            .arg(format!("-broker={}", addresses.kafka))
            .args([format!("-floods={FLOODS_PER_WIRE}"), format!("-rate={FLOOD_SPEED}")])
            .stdin(Stdio::piped()),
    )?;
    let counts = Arc::new(Counts::default());
    let mut crowd = gather(addresses, scale, &counts).await?;
    rig.until("connections", async |rig| {
        peaks.sample(&mut rig.broker)?;
        let missing = half_requests + stuck_consumers - counts.connected.load(Relaxed);
        Ok((missing > 0).then(|| format!("{missing} more")))
    })
    .await?;

    let gathered = Instant::now();
    let timing = time_a_newcomer(site, addresses, duration);
    while gathered.elapsed() < duration {
        peaks.sample(&mut rig.broker)?;
        sleep(Duration::from_millis(100)).await;
    }
    rig.until("progress under overload", async |rig| {
        peaks.sample(&mut rig.broker)?;
        Ok(rig.workload.idle_since(gathered + duration / 2))
    })
    .await?;
    if let Some(ended) = crowd.try_join_next() {
        ended?.context("one of the crowd gave up")?;
    }

    println!("  {}", in_time("timing a newcomer", async { timing.await? }).await?);
    let seconds = start.elapsed().as_secs();
    let floods = rig.client.admin().describe_topic("flood").await?.partitions;
    let taken = floods.iter().map(|it| it.end_offset.0).sum::<u64>() * FILLER.len() as u64;
    let closed = counts.closed.load(Relaxed);
    println!("  {seconds} s of {half_requests} half requests, which were closed {closed} times");
    let [kafka, grpc] = counts.stuck.each_ref().map(|count| count.load(Relaxed));
    println!("  {stuck_consumers} stuck consumers, sent records: {grpc} on grpc, {kafka} on kafka");
    ensure!(grpc > 0 && kafka > 0, "the consumers had no records to get stuck on");
    let (speed, taken_speed) = (DISK_SPEED / MIB, taken / MIB / seconds);
    println!("  {} MiB/s offered to a disk of {speed}, and {taken_speed} taken", 10 * speed);
    ensure!(taken > 0, "the flood never reached the disk");
    Ok(())
}

/// Has a new client write small records and read them back, and describes how long each one took.
fn time_a_newcomer(
    site: &Site,
    addresses: Addresses,
    duration: Duration,
) -> JoinHandle<Result<String>> {
    let mut command = Command::new(&site.binary);
    command.args(["bench", "latency", "timed", "--size=1000", "--json"]);
    command.arg(format!("--broker={}", addresses.grpc)).arg(format!("--rate={TIMED_RATE}"));
    command.arg(format!("--records={}", TIMED_RATE * duration.as_secs()));
    spawn_blocking(move || {
        let report: Value = serde_json::from_slice(&output_of(&mut command)?)?;
        let millis = |name: &str| {
            report[name].as_u64().map(|it| it / 1000).context("a percentile is missing")
        };
        let (p50, p99, max) = (millis("p50_us")?, millis("p99_us")?, millis("max_us")?);
        Ok(format!(
            "from a newcomer's write to its read: p50 {p50} ms, p99 {p99} ms, at most {max} ms"
        ))
    })
}

#[derive(Default)]
struct Counts {
    /// The peers that have connected at least once.
    connected: AtomicUsize,
    closed: AtomicUsize,
    /// The consumers that were sent records, on Kafka's wire and on gRPC.
    stuck: [AtomicUsize; 2],
}

/// Starts all of the crowd but the Kafka floods. Every other peer is on gRPC.
async fn gather(
    addresses: Addresses,
    scale: Scale,
    counts: &Arc<Counts>,
) -> Result<JoinSet<Result<()>>> {
    let wires = [(true, addresses.grpc), (false, addresses.kafka)];
    let mut crowd = JoinSet::new();
    let client = Client::connect(addresses.grpc.to_string()).await?;
    for partition in 0..FLOODS_PER_WIRE {
        crowd.spawn(flood(client.clone(), partition));
    }
    for (is_grpc, address) in wires.into_iter().cycle().take(scale.stuck_consumers) {
        let counts = Arc::clone(counts);
        crowd.spawn(async move {
            let socket = peers::connect(address).await?;
            counts.connected.fetch_add(1, Relaxed);
            let stuck = match is_grpc {
                true => peers::stuck_grpc_consumer(socket, "backlog").await,
                false => peers::stuck_kafka_consumer(socket, "backlog").await,
            };
            counts.stuck[usize::from(is_grpc)].fetch_add(stuck.is_ok().into(), Relaxed);
            pending().await
        });
    }
    let sizes = SIZES.iter().flat_map(|&(bytes, share)| [bytes].repeat(share)).cycle();
    let senders = sizes.flat_map(|bytes| wires.map(|wire| (wire, bytes)));
    for ((is_grpc, address), bytes) in senders.take(scale.half_requests) {
        let counts = Arc::clone(counts);
        crowd.spawn(async move {
            let mut socket = peers::connect(address).await?;
            counts.connected.fetch_add(1, Relaxed);
            loop {
                // However the broker gets rid of it, it comes back.
                let _ = match is_grpc {
                    true => peers::half_grpc_request(socket, bytes).await,
                    false => peers::half_kafka_request(socket, bytes).await,
                };
                counts.closed.fetch_add(1, Relaxed);
                sleep(COMEBACK).await;
                socket = peers::connect(address).await?;
            }
        });
    }
    Ok(crowd)
}

/// Offers [`FLOOD_SPEED`], and sends as much of it as backpressure allows.
async fn flood(client: Client, partition: u32) -> Result<()> {
    let producer = client.producer_builder().buffer_bytes(16 << 20).build();
    let mut ticks = interval(Duration::from_secs(FILLER.len() as u64) / FLOOD_SPEED as u32);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        producer.send(NewRecord::new("flood").partition(partition).value(&FILLER)).await?;
    }
}
