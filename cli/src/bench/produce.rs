//! `tidelog bench produce`. The time runs from the first send to the last acknowledgement or commit.

use std::num::NonZeroU64;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use tidelog_client::{Client, Delivery, NewRecord, Producer, TransactionalProducer};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::commit::fresh_id;
use super::load::{Load, Values};
use super::pace::Pace;
use super::report::{Latencies, Report};

const DEFAULT_RECORDS: u64 = 1_000_000;
/// Timing every record would cost as much as sending it, so about this many are timed.
const SAMPLES: u64 = 20_000;
const MAX_STRIDE: u64 = 1000;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub load: Load,
    /// Send in transactions, and commit each once it is this old, such as 100ms
    #[arg(long, value_name = "DURATION", conflicts_with_all = ["acks", "no_idempotence"],
          value_parser = tidelog_config::units::parse_duration)]
    pub commit_interval: Option<Duration>,
}

pub async fn run(
    client: &Client,
    load: &Load,
    commit_interval: Option<Duration>,
) -> Result<Report> {
    let records = load.records.map_or(DEFAULT_RECORDS, NonZeroU64::get);
    let before = load.offsets_used(client).await?;
    // The producer's buffer bounds how many samples can be waiting.
    let (samples, sampled) = mpsc::unbounded_channel();
    let timer = tokio::spawn(time_acknowledgements(sampled));

    let (elapsed, commits) = match commit_interval {
        None => {
            let producer = load.producer(client);
            (Feed::start(load, records, samples).plainly(&producer).await?, 0)
        }
        Some(interval) => {
            let mut producer = load.producer_builder(client).transactional(fresh_id()).await?;
            let feed = Feed::start(load, records, samples);
            let outcome = feed.in_transactions(&mut producer, interval).await;
            let closed = producer.close().await;
            outcome.and_then(|outcome| Ok(closed.map(|()| outcome)?))?
        }
    };
    load.check_stored(client, before, records, commits).await?;
    Ok(Report::new(records, records * load.size as u64, elapsed, "acknowledged", timer.await?))
}

/// The records of a run, which leave a stride at a time. The first of each stride is timed.
struct Feed<'a> {
    topic: &'a str,
    values: Values,
    records: u64,
    sent: u64,
    start: Instant,
    pace: Option<Pace>,
    samples: UnboundedSender<(Instant, Delivery)>,
}

impl Feed<'_> {
    fn start(load: &Load, records: u64, samples: UnboundedSender<(Instant, Delivery)>) -> Feed<'_> {
        let (values, start) = (load.values(), Instant::now());
        let pace = load.rate.map(|rate| Pace::new(start, rate));
        Feed { topic: &load.topic, values, records, sent: 0, start, pace, samples }
    }

    /// Returns how long it took.
    async fn plainly(mut self, producer: &Producer) -> Result<Duration> {
        let records = self.records;
        let sending = async {
            self.send_for(Duration::MAX, async |record| producer.send(record).await).await?;
            producer.flush().await
        };
        sending.await.with_context(|| {
            let stored = producer.tally().stored;
            format!("stopped after {stored} of {records} records were acknowledged")
        })?;
        Ok(self.start.elapsed())
    }

    /// Returns how long it took, and how many commits.
    async fn in_transactions(
        mut self,
        producer: &mut TransactionalProducer,
        interval: Duration,
    ) -> Result<(Duration, u64)> {
        let (records, mut commits) = (self.records, 0);
        while self.sent < records {
            let committed = self.sent;
            let sending = async {
                let transaction = producer.begin().await?;
                self.send_for(interval, async |record| transaction.send(record).await).await?;
                transaction.commit().await
            };
            sending.await.with_context(|| {
                format!("stopped after {committed} of {records} records were committed")
            })?;
            commits += 1;
        }
        Ok((self.start.elapsed(), commits))
    }

    /// Sends at least one stride, and stops when the time is up or no record is left.
    async fn send_for(
        &mut self,
        time: Duration,
        send: impl AsyncFn(NewRecord) -> tidelog_client::Result<Delivery>,
    ) -> tidelog_client::Result<()> {
        let (began, stride) = (Instant::now(), (self.records / SAMPLES).clamp(1, MAX_STRIDE));
        loop {
            let (first, end) = (self.sent, self.records.min(self.sent + stride));
            let template = NewRecord::new(self.topic).event_time(SystemTime::now().into());
            let sent = self.pace.map_or_else(Instant::now, |pace| pace.due(first));
            for index in first..end {
                if let Some(pace) = &mut self.pace {
                    pace.wait(index);
                }
                let delivery = send(template.value(self.values.take())).await?;
                if index == first {
                    self.samples.send((sent, delivery)).expect("the timer outlives its samples");
                }
            }
            self.sent = end;
            if end == self.records || began.elapsed() >= time {
                return Ok(());
            }
        }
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
