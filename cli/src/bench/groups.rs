//! `tidelog bench groups`. The time runs from the first join until every group is stable and
//! balanced, and has read every record once.
//!
//! Half of the records are sent before the first join, and are read while partitions move. The rest
//! are sent once the groups are stable. All groups fill up at once, each with one member after
//! another.

use std::io;
use std::num::{NonZeroU32, NonZeroU64};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tidelog_client::{Client, Consumer, GroupDescription, GroupState};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use super::group_bench::{Group, GroupBench, VALUE_BYTES, with_timeout};
use super::report::{Latencies, Report};
use crate::report::Printer;

const CONNECTIONS_PER_MEMBER: u64 = 2;
/// The files to allow for the runtime, the standard streams and the other connections.
const SPARE_FILES: u64 = 64;
const POLL_INTERVAL: Duration = Duration::from_millis(2);

#[derive(clap::Args)]
pub struct Args {
    /// The topic, which is made with 2 partitions a member if it is missing; records stay there
    pub topic: String,
    /// How many groups
    #[arg(long, value_name = "N", default_value = "100")]
    groups: NonZeroU32,
    /// How many members each has
    #[arg(long, value_name = "N", default_value = "10")]
    members: NonZeroU32,
    /// How many records are sent, all of which each group reads
    #[arg(long, value_name = "N", default_value = "10000")]
    records: NonZeroU64,
    /// After printing the figures, keep the members connected until standard input ends
    #[arg(long)]
    hold: bool,
}

impl Args {
    pub fn partitions(&self) -> u32 {
        self.members.get().saturating_mul(2)
    }

    fn all_members(&self) -> u64 {
        u64::from(self.groups.get()) * u64::from(self.members.get())
    }

    /// Raises this process's limit on open files, and checks that the members fit.
    pub fn raise_file_limit(&self) -> Result<()> {
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        let members = self.all_members();
        let needed = members.saturating_mul(CONNECTIONS_PER_MEMBER).saturating_add(SPARE_FILES);
        // If raising the limit is refused, the present one may still be enough.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(needed)), maximum });
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        ensure!(
            needed <= limit,
            "{members} members need {needed} open files, and the limit is {limit}; raise it with \
             `ulimit -n`, or ask for fewer"
        );
        Ok(())
    }
}

pub async fn run(client: &Client, args: &Args, printer: Printer) -> Result<()> {
    let bench = GroupBench::new(client, &args.topic).await?;
    let groups = try_join_all((0..args.groups.get()).map(|number| bench.group(number))).await?;
    let records = args.records.get();
    send(&bench, 0..records / 2).await?;

    let (start, (stop, stopping)) = (Instant::now(), watch::channel(()));
    let joined = groups.iter().map(|group| fill(group, args.members.get(), &stopping));
    let (mut members, mut joins) = (JoinSet::new(), Latencies::default());
    for (took, task) in try_join_all(joined).await?.into_iter().flatten() {
        joins.add(took);
        members.spawn(async { task.await? });
    }
    let stable = tokio::select! {
        stable = settle_and_read(&bench, &groups, args) => stable?,
        // Until it is stopped, a member ends only by failing.
        Some(ended) = members.join_next() => return ended?,
    };
    let read = records.saturating_mul(args.groups.get().into());
    let mut report = Report::new(read, read * VALUE_BYTES, start.elapsed(), "join", joins);
    let (count, total, seconds) =
        (groups.len(), args.all_members(), (stable - start).as_secs_f64());
    report.add_fields(json!({ "groups": count, "members": total, "stable_seconds": seconds }));
    let membership = format!("{total} in {count} groups, stable after {seconds:.3}s");
    report.table.row(&[&"members", &membership]);

    if args.hold {
        report.print(printer)?;
        io::copy(&mut io::stdin(), &mut io::sink())?;
    }
    drop(stop);
    while let Some(ended) = members.join_next().await {
        ended??;
    }
    try_join_all(groups.iter().map(|group| group.delete())).await?;
    if args.hold { Ok(()) } else { report.print(printer) }
}

async fn send(bench: &GroupBench, indexes: Range<u64>) -> Result<()> {
    let producer = bench.producer();
    for index in indexes {
        bench.send(&producer, index).await?;
    }
    Ok(producer.close().await?)
}

/// Starts a group's members. Returns each one's task, and how long it took to join.
async fn fill(
    group: &Arc<Group>,
    members: u32,
    stopping: &watch::Receiver<()>,
) -> Result<Vec<(Duration, JoinHandle<Result<()>>)>> {
    let mut started = Vec::new();
    for _ in 0..members {
        let asked = Instant::now();
        let reading = read(Arc::clone(group), group.join().await?, stopping.clone());
        started.push((asked.elapsed(), tokio::spawn(reading)));
    }
    Ok(started)
}

async fn read(
    group: Arc<Group>,
    mut member: Consumer,
    mut stopping: watch::Receiver<()>,
) -> Result<()> {
    let handling = async {
        loop {
            group.handle_next(&mut member).await?;
        }
    };
    tokio::select! {
        failure = handling => failure,
        _ = stopping.changed() => Ok(member.close().await?),
    }
}

/// Waits until every group is stable and has read every record. Returns the time at which the last
/// group became stable.
async fn settle_and_read(
    bench: &GroupBench,
    groups: &[Arc<Group>],
    args: &Args,
) -> Result<Instant> {
    let (admin, records) = (bench.client.admin(), args.records.get());
    for Group { name, .. } in groups.iter().map(Arc::as_ref) {
        let settling = async {
            while !is_settled(&admin.describe_group(name).await?, args, bench.partitions) {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            Ok(())
        };
        with_timeout(&format!("group {name:?} to be stable and balanced"), settling).await?;
    }
    let stable = Instant::now();
    send(bench, records / 2..records).await?;
    for group in groups {
        let reading = async {
            while !group.has_read(records) {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            Ok(())
        };
        with_timeout(&format!("group {:?} to read every record", group.name), reading).await?;
    }
    Ok(stable)
}

fn is_settled(group: &GroupDescription, args: &Args, partitions: u32) -> bool {
    let (members, partitions) = (args.members.get() as usize, partitions as usize);
    let fair = partitions / members..=partitions.div_ceil(members);
    let mut shares = group.members.iter().map(|member| member.partitions.len());
    group.state == GroupState::Stable
        && shares.len() == members
        && shares.clone().sum::<usize>() == partitions
        && shares.all(|share| fair.contains(&share))
}
