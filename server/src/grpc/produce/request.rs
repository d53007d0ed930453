//! One produce request: from its records to batches, and from their offsets to its reply.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidelog_broker::access::{Access, Acknowledgement, AppendOptions, Encoder, Written};
use tidelog_broker::{BatchTarget, PartitionedRecords, Pipeline, Topic, TxnProducer};
use tidelog_proto::v1::{self, Acks, ProduceRequest, ProduceResponse};
use tidelog_protocol::batch::Batch;
use tidelog_protocol::{ErrorKind, Result, Timestamp};
use tidelog_storage::partition::Appended;

use crate::grpc::transactions::decode_producer;

pub async fn acknowledge(written: Written) -> Result<ProduceResponse> {
    let encode = |(BatchTarget { partition, indexes }, appended)| {
        let Appended { base_offset, count, append_time, epoch } = appended;
        v1::Appended {
            partition,
            base_offset: base_offset.0,
            count,
            append_time: append_time.0,
            epoch,
            indexes,
        }
    };
    let appended = written.committed().await?.into_iter().map(encode).collect();
    Ok(ProduceResponse { appended, error: None })
}

/// Adds the partitions of requests that have arrived together to their transaction with one commit.
/// An error is ignored here, because it comes again when each request is written.
pub async fn admit_together(access: &Access, requests: &[ProduceRequest]) {
    let runs = Vec::from_iter(requests.chunk_by(|a, b| a.transaction == b.transaction));
    for run in runs {
        if let (2.., Ok(Some(producer))) = (run.len(), decode_producer(run[0].transaction.as_ref()))
        {
            let logs = run.iter().filter_map(|it| {
                let topic = access.topic_named(&it.topic)?;
                Some(topic.logs_to_admit(it.partition, &it.likely_partitions))
            });
            let logs = BTreeSet::from_iter(logs.flatten());
            let _ = access.admit(&producer, logs).await;
        }
    }
}

/// A request whose records have been made into batches.
pub struct Request {
    pub topic_name: String,
    pub partition: Option<u32>,
    pub resumes: bool,
    content: Result<Content>,
}

struct Content {
    topic: Arc<Topic>,
    batches: Vec<(BatchTarget, Batch)>,
    transaction: Option<TxnProducer>,
    likely_partitions: Vec<u32>,
    encoder: Encoder,
    is_waived: bool,
}

impl Content {
    fn of(access: &Access, mut request: ProduceRequest) -> Result<Content> {
        let topic = access.topic(&request.topic, &request.topic_id)?;
        Ok(Content {
            transaction: decode_producer(request.transaction.as_ref())?,
            likely_partitions: std::mem::take(&mut request.likely_partitions),
            encoder: if request.batch.is_empty() {
                Encoder::Listener
            } else {
                Encoder::NativeClient
            },
            is_waived: request.acks() == Acks::None,
            batches: batches(access, &topic, request)?,
            topic,
        })
    }
}

impl Request {
    pub fn new(access: &Access, request: ProduceRequest) -> Request {
        Request {
            topic_name: request.topic.clone(),
            partition: request.partition,
            resumes: request.resume,
            content: Content::of(access, request),
        }
    }

    /// Whether the request can be passed on to another node in the same call as `first`.
    pub fn can_travel_with(&self, first: &Request) -> bool {
        !self.resumes && self.route().is_some_and(|it| Some(it) == first.route())
    }

    /// Where the request goes and how, if it is one batch for another node, outside any transaction.
    fn route(&self) -> Option<impl PartialEq + use<>> {
        let Content { topic, batches, transaction, encoder, is_waived, .. } =
            self.content.as_ref().ok()?;
        let [(BatchTarget { partition, .. }, _)] = batches[..] else { return None };
        // Batches that travel together are all held at once, and a topic's own codec could enlarge them.
        let is_stored_as_sent = topic.def.settings.codec.is_none();
        (topic.is_remote(partition) && transaction.is_none() && is_stored_as_sent)
            .then(|| (topic.log(partition), self.partition, *encoder, *is_waived))
    }

    /// Writes this request and those that [travel with](Request::can_travel_with) it, and returns the
    /// outcome of each. The request `is_alone` if no other has arrived with it.
    pub async fn write(
        self,
        companions: Vec<Request>,
        access: &Access,
        pipeline: &Arc<Pipeline>,
        is_alone: bool,
    ) -> Result<Vec<Result<Written>>> {
        let Content { topic, mut batches, transaction, likely_partitions, encoder, is_waived } =
            self.content?;
        if self.resumes {
            pipeline.resume(topic.def.id, self.partition);
        }
        let options = AppendOptions {
            encoder,
            acknowledgement: Acknowledgement { is_waived, is_alone, pipeline: Some(pipeline) },
            likely_partitions: &likely_partitions,
        };
        let writer = access.write(&topic, transaction.as_ref())?;
        if companions.is_empty() {
            return Ok(vec![writer.append(batches, options).await.map_err(|it| it.error)]);
        }
        for companion in companions {
            batches.extend(companion.content?.batches);
        }
        Ok(Box::pin(writer.append_in_order(batches, options)).await)
    }
}

fn batches(
    access: &Access,
    topic: &Topic,
    request: ProduceRequest,
) -> Result<Vec<(BatchTarget, Batch)>> {
    let problem = match (&request.records[..], &request.batch[..], request.partition) {
        ([], [], _) => "the request has neither records nor a batch",
        ([_, ..], [_, ..], _) => "the request has both records and a batch; give one",
        ([], _, None) => "a request with a batch must name its partition",
        ([], _, Some(partition)) => {
            return Ok(vec![(BatchTarget::partition(partition), Batch::parse(request.batch)?)]);
        }
        (records, [], partition) => return Ok(encode(access, topic, records, partition)),
    };
    Err(ErrorKind::InvalidArgument.because(problem))
}

fn encode(
    access: &Access,
    topic: &Topic,
    records: &[v1::Record],
    partition: Option<u32>,
) -> Vec<(BatchTarget, Batch)> {
    let (now, mut spread) = (access.now(), PartitionedRecords::over(topic));
    for record in records {
        let headers = record.headers.iter().map(|it| (it.key.as_str(), it.value.as_deref()));
        let time = record.event_time.map_or(now, Timestamp);
        spread.push(partition, time, [record.key.as_deref(), record.value.as_deref()], headers);
    }
    let mut batches = spread.into_batches();
    // A reply says which records went where only if the broker chose.
    batches.iter_mut().filter(|_| partition.is_some()).for_each(|(it, _)| it.indexes = Vec::new());
    batches
}
