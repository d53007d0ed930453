//! The broker's totals over the last hour, for the console's charts.

use std::collections::VecDeque;
use std::time::Duration;

use tidelog_protocol::{Result, Timestamp};

use super::Broker;
use crate::meters::Listener;

pub(super) const INTERVAL: Duration = Duration::from_secs(2);
const MAX_SAMPLES: usize = 1800;
/// Adding up the segments visits every partition, so it is done for one sample in this many.
const SAMPLES_PER_SURVEY: u64 = 5;

#[derive(Default)]
pub(super) struct History {
    samples: VecDeque<Sample>,
    taken: u64,
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub time: Timestamp,
    pub traffic: [u64; 4],
    pub free_bytes: u64,
    pub stored_bytes: u64,
    pub connections: u64,
}

impl Broker {
    pub fn history(&self, after: Timestamp) -> Vec<Sample> {
        self.history.lock().samples.iter().filter(|it| it.time > after).copied().collect()
    }

    pub(super) fn take_sample(&self) -> Result<()> {
        let recent = {
            let History { samples, taken } = &mut *self.history.lock();
            *taken += 1;
            samples.back().filter(|_| *taken % SAMPLES_PER_SURVEY != 0).map(|it| it.stored_bytes)
        };
        let sample = Sample {
            stored_bytes: recent
                .unwrap_or_else(|| self.topics().iter().map(|it| it.stored_bytes()).sum()),
            time: self.now(),
            traffic: self.meters().traffic.totals(),
            free_bytes: self.free_bytes(),
            connections: Listener::ALL.iter().map(|it| self.meters().of(*it).connections()).sum(),
        };
        let samples = &mut self.history.lock().samples;
        if samples.len() == MAX_SAMPLES {
            samples.pop_front();
        }
        samples.push_back(sample);
        Ok(())
    }
}
