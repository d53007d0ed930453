//! The totals over the last hour, for the console's charts. In a cluster they are those of all its nodes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tidelog_protocol::{Result, Timestamp};

use crate::background::BackgroundTask;
use crate::cluster::NodeId;
use crate::meters::{Figures, Listener};
use crate::partitions::Partitions;

const INTERVAL: Duration = Duration::from_secs(2);
const MAX_SAMPLES: usize = 1800;
/// Adding up the stored bytes visits every partition, so only one sample in this many does it.
const SAMPLES_PER_COUNT: u64 = 5;

pub struct History {
    partitions: Arc<Partitions>,
    samples: Mutex<VecDeque<Sample>>,
    taken: AtomicU64,
    /// This node's disk, as it was last measured.
    free_bytes: AtomicU64,
    stored_bytes: AtomicU64,
    others: Mutex<OthersTraffic>,
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub time: Timestamp,
    /// The free bytes are those of the fullest node, and the rest are sums.
    pub figures: Figures,
}

/// What the other nodes have done while this one was watching. It never falls, whichever of them restarts.
#[derive(Default)]
struct OthersTraffic {
    sum: [u64; 4],
    last_seen: BTreeMap<NodeId, Figures>,
}

impl OthersTraffic {
    fn advance(&mut self, now: BTreeMap<NodeId, Figures>) {
        for (now, before) in now.iter().filter_map(|(id, now)| Some((now, self.last_seen.get(id)?)))
        {
            for (index, sum) in self.sum.iter_mut().enumerate() {
                *sum += now.traffic[index].saturating_sub(before.traffic[index]);
            }
        }
        self.last_seen = now;
    }
}

impl History {
    pub fn new(partitions: &Arc<Partitions>) -> Arc<History> {
        let (samples, taken, stored_bytes, others) = Default::default();
        let free_bytes = partitions.storage.space.measure().into();
        Arc::new(History {
            partitions: partitions.clone(),
            samples,
            taken,
            free_bytes,
            stored_bytes,
            others,
        })
    }

    pub fn background_tasks(self: &Arc<Self>) -> Vec<BackgroundTask> {
        vec![BackgroundTask::local("sampling", INTERVAL, self, History::take_sample)]
    }

    pub fn after(&self, time: Timestamp) -> Vec<Sample> {
        self.samples.lock().iter().filter(|sample| sample.time > time).copied().collect()
    }

    /// This node's own figures. This does not block.
    pub fn figures(&self) -> Figures {
        let meters = &self.partitions.meters;
        Figures {
            traffic: meters.traffic.totals(),
            free_bytes: self.free_bytes.load(Relaxed),
            stored_bytes: self.stored_bytes.load(Relaxed),
            connections: Listener::ALL.iter().map(|it| meters.of(*it).connections()).sum(),
        }
    }

    fn take_sample(&self) -> Result<()> {
        let partitions = &self.partitions;
        self.free_bytes.store(partitions.storage.space.measure(), Relaxed);
        if self.taken.fetch_add(1, Relaxed).is_multiple_of(SAMPLES_PER_COUNT) {
            self.stored_bytes
                .store(partitions.topics().iter().map(|it| it.stored_bytes()).sum(), Relaxed);
        }
        let (mut figures, mut others) = (self.figures(), self.others.lock());
        others.advance(
            partitions.cluster.as_ref().map(|it| it.figures_of_others()).unwrap_or_default(),
        );
        figures.traffic = std::array::from_fn(|index| figures.traffic[index] + others.sum[index]);
        for other in others.last_seen.values() {
            figures.free_bytes = figures.free_bytes.min(other.free_bytes);
            figures.stored_bytes += other.stored_bytes;
            figures.connections += other.connections;
        }
        let mut samples = self.samples.lock();
        if samples.len() == MAX_SAMPLES {
            samples.pop_front();
        }
        samples.push_back(Sample { time: partitions.now(), figures });
        Ok(())
    }
}
