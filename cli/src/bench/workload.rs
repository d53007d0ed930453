//! One producer's records, which leave a stride at a time. The first of each stride is timed.

use std::num::NonZeroU64;
use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use tidelog_client::{Delivery, NewRecord, Producer, Transaction, TransactionalProducer};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinHandle;

use super::load::Load;
use super::pace::Pace;
use super::report::Latencies;
use super::values::Values;

/// Timing every record would cost as much as sending it, so about this many are timed.
const SAMPLES: u64 = 20_000;
const MAX_STRIDE: u64 = 1000;

#[derive(Clone)]
pub struct Feed {
    topic: String,
    partition: Option<u32>,
    values: Values,
    keys: Option<NonZeroU64>,
    records: u64,
    stride: u64,
    rate: Option<NonZeroU64>,
    waits: bool,
}

/// What a feed has stored, and how long that took.
pub struct Fed {
    pub time: Range<Instant>,
    pub bytes: u64,
    pub commits: u64,
    pub latencies: Latencies,
}

/// A feed that has begun.
struct Flow {
    feed: Feed,
    sent: u64,
    start: Instant,
    pace: Option<Pace>,
    /// The producer's buffer bounds how many can be waiting.
    samples: UnboundedSender<(Instant, Delivery)>,
    timer: JoinHandle<Latencies>,
    /// Of the records that were waited for.
    waited: Latencies,
}

/// Where records go.
#[derive(Clone, Copy)]
enum Outlet<'a> {
    Plain(&'a Producer),
    Within(&'a Transaction<'a>),
}

impl Feed {
    /// If it `waits`, each record is acknowledged before the next leaves.
    pub fn new(load: &Load, records: u64, waits: bool) -> Result<Feed> {
        Ok(Feed {
            topic: load.topic.clone(),
            partition: None,
            values: load.values()?,
            keys: load.keys,
            records,
            stride: if waits { 1 } else { (records / SAMPLES).clamp(1, MAX_STRIDE) },
            rate: load.rate,
            waits,
        })
    }

    /// One of `count` equal parts, unless that has no records.
    pub fn part(&self, index: u64, count: u64, partition: Option<u32>) -> Option<Feed> {
        let [first, end] = [index, index + 1]
            .map(|at| (u128::from(self.records) * u128::from(at) / u128::from(count)) as u64);
        let values = self.values.clone().with_keys(self.keys, first);
        (first < end).then(|| Feed { partition, values, records: end - first, ..self.clone() })
    }

    pub async fn plainly(self, producer: Producer) -> Result<Fed> {
        let (records, mut flow) = (self.records, self.start());
        let sending = async {
            flow.send_for(Duration::MAX, Outlet::Plain(&producer)).await?;
            producer.flush().await
        };
        sending.await.with_context(|| {
            let stored = producer.tally().stored;
            format!("stopped after {stored} of {records} records were acknowledged")
        })?;
        flow.finish(0).await
    }

    pub async fn in_transactions(
        self,
        producer: &mut TransactionalProducer,
        interval: Duration,
    ) -> Result<Fed> {
        let (records, mut flow, mut commits) = (self.records, self.start(), 0);
        while flow.sent < records {
            let committed = flow.sent;
            let sending = async {
                let transaction = producer.begin().await?;
                flow.send_for(interval, Outlet::Within(&transaction)).await?;
                transaction.commit().await
            };
            sending.await.with_context(|| {
                format!("stopped after {committed} of {records} records were committed")
            })?;
            commits += 1;
        }
        flow.finish(commits).await
    }

    fn start(self) -> Flow {
        let (samples, sampled) = mpsc::unbounded_channel();
        let (timer, waited) = (tokio::spawn(time_acknowledgements(sampled)), Latencies::default());
        let start = Instant::now();
        let pace = self.rate.map(|rate| Pace::new(start, rate));
        Flow { feed: self, sent: 0, start, pace, samples, timer, waited }
    }
}

impl Flow {
    /// Sends at least one stride, and stops when the time is up or no record is left.
    async fn send_for(&mut self, time: Duration, outlet: Outlet<'_>) -> tidelog_client::Result<()> {
        let (began, Feed { topic, partition, values, records, stride, waits, .. }) =
            (Instant::now(), &mut self.feed);
        loop {
            let (first, end) = (self.sent, (*records).min(self.sent + *stride));
            let mut template = NewRecord::new(topic).event_time(SystemTime::now().into());
            template.partition = *partition;
            let sent = self.pace.map_or_else(Instant::now, |pace| pace.due(first));
            for index in first..end {
                if let Some(pace) = &mut self.pace {
                    pace.wait(index);
                }
                let delivery = match outlet {
                    Outlet::Plain(producer) => producer.send(values.fill(template)).await?,
                    Outlet::Within(transaction) => transaction.send(values.fill(template)).await?,
                };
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

    async fn finish(self, commits: u64) -> Result<Fed> {
        let (time, mut latencies) = (self.start..Instant::now(), self.waited);
        drop(self.samples);
        latencies.absorb(&self.timer.await?);
        Ok(Fed { time, bytes: self.feed.values.bytes, commits, latencies })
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
