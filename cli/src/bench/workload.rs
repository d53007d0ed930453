//! The records that one producer sends in a benchmark. They are sent in strides, and the first
//! record of each stride is timed.

use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use tidelog_client::{Delivery, NewRecord, Producer, TransactionalProducer};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinHandle;

use super::load::Load;
use super::report::Latencies;
use super::schedule::Schedule;
use super::values::Values;
use crate::sink::Sink;

/// Timing every record would cost as much as sending it, so a run that does not wait for each
/// acknowledgement times only about this many.
const SAMPLES: u64 = 20_000;
/// However long the run, at least one record in this many is timed.
const MAX_STRIDE: u64 = 1000;

#[derive(Clone)]
pub struct Workload {
    load: Load,
    partition: Option<u32>,
    values: Values,
    records: u64,
    stride: u64,
    waits: bool,
}

/// What a workload has stored, and how long that took.
pub struct Sent {
    pub time: Range<Instant>,
    pub bytes: u64,
    pub commits: u64,
    pub latencies: Latencies,
}

/// A workload that is being sent.
struct Sending {
    workload: Workload,
    sent: u64,
    start: Instant,
    schedule: Option<Schedule>,
    /// The timed records. The producer's buffer bounds how many can be waiting.
    samples: UnboundedSender<(Instant, Delivery)>,
    timer: JoinHandle<Latencies>,
    /// The latencies of the records that were sent one at a time.
    waited: Latencies,
}

impl Workload {
    /// With `waits`, each record is acknowledged before the next is sent.
    pub fn new(load: &Load, records: u64, waits: bool) -> Result<Workload> {
        let values = load.values()?;
        let stride = if waits { 1 } else { (records / SAMPLES).clamp(1, MAX_STRIDE) };
        Ok(Workload { load: load.clone(), partition: None, values, records, stride, waits })
    }

    /// Returns one of `count` equal parts of the workload, or `None` if that part has no records.
    pub fn part(&self, index: u64, count: u64, partition: Option<u32>) -> Option<Workload> {
        let [first, end] = [index, index + 1]
            .map(|at| (u128::from(self.records) * u128::from(at) / u128::from(count)) as u64);
        let values = self.values.clone().with_keys(self.load.keys, first);
        (first < end).then(|| Workload { partition, values, records: end - first, ..self.clone() })
    }

    pub async fn without_transactions(self, producer: Producer) -> Result<Sent> {
        let (records, mut run) = (self.records, self.start());
        let sending = async {
            run.send_for(Duration::MAX, &producer).await?;
            producer.flush().await
        };
        sending.await.with_context(|| {
            let stored = producer.tally().stored;
            format!("stopped after {stored} of {records} records were acknowledged")
        })?;
        run.finish(0).await
    }

    pub async fn in_transactions(
        self,
        producer: &mut TransactionalProducer,
        interval: Duration,
    ) -> Result<Sent> {
        let (records, mut run, mut commits) = (self.records, self.start(), 0);
        while run.sent < records {
            let committed = run.sent;
            let sending = async {
                let transaction = producer.begin().await?;
                run.send_for(interval, &transaction).await?;
                transaction.commit().await
            };
            sending.await.with_context(|| {
                format!("stopped after {committed} of {records} records were committed")
            })?;
            commits += 1;
        }
        run.finish(commits).await
    }

    fn start(self) -> Sending {
        let (samples, sampled) = mpsc::unbounded_channel();
        let (timer, waited) = (tokio::spawn(time_acknowledgements(sampled)), Latencies::default());
        let start = Instant::now();
        let schedule = self.load.rate.map(|rate| Schedule::new(start, rate));
        Sending { workload: self, sent: 0, start, schedule, samples, timer, waited }
    }
}

impl Sending {
    /// Sends at least one stride, and stops when the time is up or no record is left.
    async fn send_for(&mut self, time: Duration, sink: &impl Sink) -> tidelog_client::Result<()> {
        let (began, Workload { load, partition, values, records, stride, waits, .. }) =
            (Instant::now(), &mut self.workload);
        loop {
            let (first, end) = (self.sent, (*records).min(self.sent + *stride));
            let mut template = NewRecord::new(&load.topic).event_time(SystemTime::now().into());
            template.partition = *partition;
            let sent = self.schedule.map_or_else(Instant::now, |schedule| schedule.due(first));
            for index in first..end {
                if let Some(schedule) = &mut self.schedule {
                    schedule.wait(index);
                }
                let delivery = sink.send(values.fill(template)).await?;
                if *waits {
                    delivery.await?;
                    self.waited.add(sent.elapsed());
                } else if index == first {
                    self.samples.send((sent, delivery)).expect("the timer outlives its samples");
                }
            }
            self.sent = end;
            if end == *records || began.elapsed() >= time {
                return Ok(());
            }
        }
    }

    async fn finish(self, commits: u64) -> Result<Sent> {
        let (time, mut latencies) = (self.start..Instant::now(), self.waited);
        drop(self.samples);
        latencies.absorb(&self.timer.await?);
        Ok(Sent { time, bytes: self.workload.values.bytes, commits, latencies })
    }
}

async fn time_acknowledgements(mut samples: UnboundedReceiver<(Instant, Delivery)>) -> Latencies {
    let mut latencies = Latencies::default();
    while let Some((sent, delivery)) = samples.recv().await {
        if delivery.await.is_ok() {
            latencies.add(sent.elapsed());
        }
    }
    latencies
}
