//! The broker's totals over the last hour, for the console's charts.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tidelog_protocol::{Result, Timestamp};

use crate::background::BackgroundTask;
use crate::meters::Listener;
use crate::partitions::Partitions;

const INTERVAL: Duration = Duration::from_secs(2);
const MAX_SAMPLES: usize = 1800;
/// Adding up the stored bytes visits every partition, so only one sample in this many does it.
const SAMPLES_PER_COUNT: u64 = 5;

pub struct History {
    partitions: Arc<Partitions>,
    samples: Mutex<VecDeque<Sample>>,
    taken: AtomicU64,
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub time: Timestamp,
    pub traffic: [u64; 4],
    pub free_bytes: u64,
    pub stored_bytes: u64,
    pub connections: u64,
}

impl History {
    pub fn new(partitions: &Arc<Partitions>) -> Arc<History> {
        let (samples, taken) = Default::default();
        Arc::new(History { partitions: partitions.clone(), samples, taken })
    }

    pub fn background_tasks(self: &Arc<Self>) -> Vec<BackgroundTask> {
        vec![BackgroundTask::local("sampling", INTERVAL, self, History::take_sample)]
    }

    pub fn after(&self, time: Timestamp) -> Vec<Sample> {
        self.samples.lock().iter().filter(|sample| sample.time > time).copied().collect()
    }

    fn take_sample(&self) -> Result<()> {
        let (partitions, meters) = (&self.partitions, &self.partitions.meters);
        let may_reuse = !self.taken.fetch_add(1, Relaxed).is_multiple_of(SAMPLES_PER_COUNT);
        let reused = self.samples.lock().back().filter(|_| may_reuse).map(|last| last.stored_bytes);
        let count = || partitions.topics().iter().map(|topic| topic.stored_bytes()).sum();
        let sample = Sample {
            stored_bytes: reused.unwrap_or_else(count),
            time: partitions.now(),
            traffic: meters.traffic.totals(),
            free_bytes: partitions.storage.space.measure(),
            connections: Listener::ALL.iter().map(|it| meters.of(*it).connections()).sum(),
        };
        let mut samples = self.samples.lock();
        if samples.len() == MAX_SAMPLES {
            samples.pop_front();
        }
        samples.push_back(sample);
        Ok(())
    }
}
