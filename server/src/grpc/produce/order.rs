//! Keeps a stream's pipelined requests from overtaking one that was refused, or whose sync failed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use tidelog_broker::Pipeline;
use tidelog_broker::access::{Access, Written};
use tidelog_coordinator::catalog::check_name;
use tidelog_proto::v1::ProduceRequest;
use tidelog_protocol::{ErrorKind, Result};

use super::request::Request;

/// A stream with more partitions than this waiting for a `resume` is ended.
const MAX_REFUSED: usize = 100_000;

#[derive(Default)]
pub struct Order {
    /// By topic. `None` stands for a request that named no partition, and so may touch any.
    refused: BTreeMap<String, BTreeSet<Option<u32>>>,
    count: usize,
    pipeline: Arc<Pipeline>,
}

impl Order {
    /// Writes requests that have arrived together, and returns the outcome of each.
    pub async fn write_all(
        &mut self,
        access: &Access,
        requests: Vec<ProduceRequest>,
    ) -> Vec<Result<Written>> {
        let (is_alone, mut all) = (requests.len() == 1, Vec::with_capacity(requests.len()));
        let mut requests =
            VecDeque::from_iter(requests.into_iter().map(|it| Request::new(access, it)));
        while let Some(first) = requests.pop_front() {
            let (topic, partition) = (first.topic_name.clone(), first.partition);
            if let Err(error) = self.admit(&topic, partition, first.resumes) {
                all.push(Err(error));
                continue;
            }
            let count = requests.iter().take_while(|it| it.can_travel_with(&first)).count();
            let written = first
                .write(requests.drain(..count).collect(), access, &self.pipeline, is_alone)
                .await;
            let outcomes =
                written.unwrap_or_else(|error| (0..=count).map(|_| Err(error.clone())).collect());
            if outcomes.iter().any(Result::is_err) {
                self.count += usize::from(self.refused.entry(topic).or_default().insert(partition));
            }
            all.extend(outcomes);
        }
        all
    }

    /// Fails if a request for this partition could overtake one that was refused.
    fn admit(&mut self, topic: &str, partition: Option<u32>, resumes: bool) -> Result<()> {
        check_name(topic)?;
        if let Some(refused) = self.refused.get_mut(topic) {
            let overlaps =
                partition.is_none() || refused.contains(&None) || refused.contains(&partition);
            if overlaps && !resumes {
                // It is now a refused request too, and may touch partitions that the first did not.
                self.count += usize::from(refused.insert(partition));
                return Err(ErrorKind::EarlierBatchRefused.because(format!(
                    "an earlier request for topic {topic:?} was refused, and this one may not \
                     overtake it; set `resume` to go on"
                )));
            }
            self.count -= refused.len();
            match partition {
                Some(_) => drop((refused.remove(&partition), refused.remove(&None))),
                None => refused.clear(),
            }
            self.count += refused.len();
            if refused.is_empty() {
                self.refused.remove(topic);
            }
        }
        Ok(())
    }

    pub fn check_size(&self) -> Result<()> {
        if self.count <= MAX_REFUSED {
            return Ok(());
        }
        Err(ErrorKind::LimitReached.because(format!(
            "requests for more than {MAX_REFUSED} partitions were refused and not resumed"
        )))
    }
}
