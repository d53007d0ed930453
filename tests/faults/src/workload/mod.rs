//! Well-behaved clients that keep a broker busy, and record what they do and see.
//!
//! Each wire has these workers, whose names begin with the wire's:
//!
//! | Worker | Job |
//! |---|---|
//! | `plain`, `async`, `compacted` | Writes to the topic of that name, as an idempotent producer |
//! | `copier` | Copies `plain` to its wire's `copies` in transactions, and aborts some |
//! | `bookmarker` | Commits bookmarks, and reads them back |
//! | `reader` | Reads all of those topics, committed |
//! | `visitor` | In a soak, comes and goes with new connections, producers and groups |

mod audit;
mod grpc;
mod recorder;
mod restored;

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tidelog_client::{Client, NewTopic};
use tokio::task::JoinSet;

use crate::rig::{Process, Site};
pub use audit::report;
use grpc::Worker;
use recorder::{Recorder, Standing};

const WIRES: [&str; 2] = ["grpc", "kafka"];
pub const TOPICS: [&str; 5] = ["plain", "async", "compacted", "grpc-copies", "kafka-copies"];
const PARTITIONS: u32 = 2;
const BOOKMARK_GROUPS: u64 = 8;

#[derive(Clone, Copy)]
pub struct Load {
    /// How long a worker rests between steps.
    pub pause: Duration,
    /// How long a record is tried for.
    pub patience: Duration,
    /// Values have a random size below this.
    pub max_value_bytes: usize,
    /// The TTL of the topics that are not compacted. With one, there are visitors too.
    pub ttl: Option<Duration>,
    /// Whether the `async` topic is excused for losing records.
    pub has_power_cuts: bool,
}

impl Default for Load {
    fn default() -> Load {
        let (pause, patience) = (Duration::from_millis(20), Duration::from_secs(120));
        Load { pause, patience, max_value_bytes: 1000, ttl: None, has_power_cuts: false }
    }
}

pub struct Workload {
    /// Lends its parts to the others.
    lead: Worker,
    /// The gRPC workers that heed a stop.
    writers: JoinSet<()>,
    _reader: JoinSet<()>,
    kafka: Process,
    /// Where the history is saved when this is dropped, unless the run has passed.
    history_file: Option<PathBuf>,
}

impl Workload {
    pub async fn start(site: &Site, client: &Client, kafka: &str, load: Load) -> Result<Workload> {
        create_topics(client, load).await?;
        let (recorder, stop) = Default::default();
        let lead = Worker { name: "grpc".into(), client: client.clone(), load, recorder, stop };
        let worker = |job| Worker { name: format!("grpc-{job}"), ..lead.clone() };
        let (mut writers, mut reader) = (JoinSet::new(), JoinSet::new());
        for topic in ["plain", "async", "compacted"] {
            writers.spawn(worker(topic).write(topic));
        }
        writers.spawn(worker("copier").copy());
        writers.spawn(worker("bookmarker").bookmark());
        if load.ttl.is_some() {
            writers.spawn(worker("visitor").visit());
        }
        reader.spawn(worker("reader").read());
        let kafka = start_kafka(site, kafka, load, Arc::clone(&lead.recorder))?;
        let history_file = Some(site.folder.join("history.jsonl"));
        Ok(Workload { lead, writers, _reader: reader, kafka, history_file })
    }

    fn jobs(&self) -> Vec<&'static str> {
        let mut jobs = vec!["plain", "async", "compacted", "copier", "bookmarker", "reader"];
        jobs.extend(self.lead.load.ttl.map(|_| "visitor"));
        jobs
    }

    /// Names the workers with one of `jobs` who are not yet as `wanted`, and their last errors.
    fn lagging(&self, jobs: &[&str], wanted: impl Fn(&Standing) -> bool) -> Vec<String> {
        let mut recorder = self.lead.recorder.lock();
        let names =
            WIRES.iter().flat_map(|wire| jobs.iter().map(move |job| format!("{wire}-{job}")));
        let describe = |name: String| match recorder.standing(&name) {
            standing if wanted(standing) => None,
            Standing { last_error: Some(error), .. } => {
                Some(format!("{name} (last error: {error})"))
            }
            _ => Some(name),
        };
        names.filter_map(describe).collect()
    }

    /// The workers that have got nothing done since `then`.
    pub fn idle_since(&self, then: Instant) -> Vec<String> {
        self.lagging(&self.jobs(), |it| it.progressed > Some(then))
    }

    /// The writers of `plain` that have had no definite refusal since `then`.
    pub fn unrefused_since(&self, then: Instant) -> Vec<String> {
        self.lagging(&["plain"], |it| it.refused > Some(then))
    }

    /// Prints the longest that each worker has gone without progress, which for a copier is a commit.
    pub fn print_worst_stalls(&self) {
        for wire in WIRES {
            println!("  worst stalls on {wire}: {}", self.worst_stalls(wire));
        }
    }

    fn worst_stalls(&self, wire: &str) -> String {
        let mut recorder = self.lead.recorder.lock();
        let tell = |job| {
            let stall = recorder.standing(&format!("{wire}-{job}")).worst_stall;
            format!("{job} {:.1} s", stall.as_secs_f64())
        };
        self.jobs().into_iter().map(tell).collect::<Vec<_>>().join(", ")
    }

    /// Asks all but the readers to finish what they are doing.
    pub fn stop(&mut self) -> Result<()> {
        self.lead.stop.cancel();
        writeln!(self.kafka.0.stdin.as_ref().expect("it is piped"))
            .context("the Kafka clients died")
    }

    /// The wires on which some worker has yet to heed [`Workload::stop`].
    pub fn running(&mut self) -> Vec<String> {
        while let Some(ended) = self.writers.try_join_next() {
            ended.expect("a worker panicked");
        }
        let stopped =
            [self.writers.is_empty(), self.lead.recorder.lock().standing("kafka").has_stopped];
        WIRES.iter().zip(stopped).filter(|it| !it.1).map(|it| it.0.to_string()).collect()
    }

    pub fn client(&self) -> &Client {
        &self.lead.client
    }

    /// The run has passed, so the history need not be saved.
    pub fn discard_history(&mut self) {
        self.history_file = None;
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        if let Some(path) = &self.history_file
            && let Err(error) = self.lead.recorder.lock().save(path)
        {
            eprintln!("cannot save the history: {error}");
        }
    }
}

/// Segments are small, so that faults meet rolls and compactions.
async fn create_topics(client: &Client, load: Load) -> Result<()> {
    let ttl = load.ttl.map_or("none".to_owned(), |ttl| ttl.as_millis().to_string());
    for name in TOPICS.into_iter().chain(load.ttl.map(|_| "visits")) {
        let topic = NewTopic::new(name).partitions(PARTITIONS).set("segment.bytes", "64KiB");
        let topic = match name {
            "compacted" => topic.set("cleanup.policy", "compact"),
            "async" => topic.set("retention.ms", &ttl).set("durability", "async"),
            _ => topic.set("retention.ms", &ttl),
        };
        client.admin().create_topic(topic).await?;
    }
    Ok(())
}

fn start_kafka(
    site: &Site,
    address: &str,
    load: Load,
    recorder: Arc<Mutex<Recorder>>,
) -> Result<Process> {
    let mut process = Process::spawn(
        Process::command(&site.kafka_clients)
            .arg(format!("-broker={address}"))
            .arg(format!("-pause={}ms", load.pause.as_millis()))
            .arg(format!("-patience={}ms", load.patience.as_millis()))
            .arg(format!("-max-value-bytes={}", load.max_value_bytes))
            .arg(format!("-visits={}", load.ttl.is_some()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped()),
    )?;
    let lines = BufReader::new(process.0.stdout.take().expect("it is piped")).lines();
    thread::spawn(move || {
        for line in lines.map_while(Result::ok) {
            let event = serde_json::from_str(&line).expect("the Kafka clients print events");
            recorder.lock().record(event);
        }
    });
    Ok(process)
}
