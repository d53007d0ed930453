//! `tidelog bench produce`. The time runs from the first send to the last acknowledgement.

use std::num::NonZeroU64;
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result};
use tidelog_client::{Client, Delivery, NewRecord};
use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::load::Load;
use super::pace::Pace;
use super::report::{Latencies, Report};

const DEFAULT_RECORDS: u64 = 1_000_000;
/// Timing every record would cost as much as sending it, so about this many are timed.
const SAMPLES: u64 = 20_000;
const MAX_STRIDE: u64 = 1000;

pub async fn run(client: &Client, load: &Load) -> Result<Report> {
    let records = load.records.map_or(DEFAULT_RECORDS, NonZeroU64::get);
    let stride = (records / SAMPLES).clamp(1, MAX_STRIDE);
    let before = load.offsets_used(client).await?;
    let (producer, mut values) = (load.producer(client), load.values());
    // The producer's buffer bounds how many samples can be waiting.
    let (samples, sampled) = mpsc::unbounded_channel();
    let timer = tokio::spawn(time_acknowledgements(sampled));

    let start = Instant::now();
    let mut pace = load.rate.map(|rate| Pace::new(start, rate));
    let sending = async {
        for first in (0..records).step_by(stride as usize) {
            let template = NewRecord::new(&load.topic).event_time(SystemTime::now().into());
            let sent = pace.map_or_else(Instant::now, |pace| pace.due(first));
            for index in first..records.min(first + stride) {
                if let Some(pace) = &mut pace {
                    pace.wait(index);
                }
                let delivery = producer.send(template.value(values.take())).await?;
                if index == first {
                    samples.send((sent, delivery)).expect("the timer outlives its samples");
                }
            }
        }
        producer.flush().await
    };
    sending.await.with_context(|| {
        format!("stopped after {} of {records} records were acknowledged", producer.tally().stored)
    })?;
    let elapsed = start.elapsed();

    drop(samples);
    load.check_stored(client, before, records).await?;
    Ok(Report::new(records, records * load.size as u64, elapsed, "acknowledged", timer.await?))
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
