//! Keeps a stream's pipelined requests from overtaking one that was refused, or whose sync failed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tidelog_broker::Pipeline;
use tidelog_broker::access::{Access, Written};
use tidelog_coordinator::catalog::check_name;
use tidelog_proto::v1::ProduceRequest;
use tidelog_protocol::{ErrorKind, Result};

use super::request::write;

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
    /// Writes `request`, unless it could overtake one that was refused.
    pub async fn write(
        &mut self,
        access: &Access,
        request: ProduceRequest,
        is_alone: bool,
    ) -> Result<Written> {
        check_name(&request.topic)?;
        let (topic, partition) = (request.topic.clone(), request.partition);
        if let Some(refused) = self.refused.get_mut(&topic) {
            let overlaps =
                partition.is_none() || refused.contains(&None) || refused.contains(&partition);
            if overlaps && !request.resume {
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
                self.refused.remove(&topic);
            }
        }
        write(access, request, &self.pipeline, is_alone).await.inspect_err(|_| {
            self.count += usize::from(self.refused.entry(topic).or_default().insert(partition));
        })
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
