//! One produce request: from its records to batches, and from their offsets to its reply.

use std::sync::Arc;

use tidelog_proto::v1::{self, Acks, ProduceRequest, ProduceResponse};
use tidelog_protocol::batch::Batch;
use tidelog_protocol::{ErrorKind, Result, Timestamp};

use crate::grpc::transactions::decode_writer;
use tidelog_broker::access::{Access, Writing, Written};
use tidelog_broker::{Pipeline, Spread, Target, Topic};
use tidelog_storage::partition::Appended;

pub async fn acknowledge(written: Written) -> Result<ProduceResponse> {
    let encode = |(Target { partition, indexes }, appended)| {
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
    Ok(ProduceResponse {
        appended: written.durable().await?.into_iter().map(encode).collect(),
        error: None,
    })
}

/// Spares requests that have arrived together a sync each for the partitions that they add to their
/// transaction. Whatever goes wrong here does again when each is written.
pub fn admit_together(broker: &Access, requests: &[ProduceRequest]) {
    for run in requests.chunk_by(|a, b| a.transaction == b.transaction).filter(|run| run.len() > 1)
    {
        if let Ok(Some(writer)) = decode_writer(run[0].transaction.as_ref()) {
            let logs = run.iter().filter_map(|it| {
                let topic = broker.topic_named(&it.topic)?;
                Some(topic.logs_to_admit(it.partition, &it.likely_partitions))
            });
            let _ = broker.admit(&writer, logs.flatten());
        }
    }
}

/// It `is_alone` if no other request has arrived with it.
pub fn write(
    broker: &Access,
    mut request: ProduceRequest,
    pipeline: &Arc<Pipeline>,
    is_alone: bool,
) -> Result<Written> {
    let topic = broker.topic(&request.topic, &request.topic_id)?;
    if request.resume {
        pipeline.resume(topic.def.id, request.partition);
    }
    let writer = decode_writer(request.transaction.as_ref())?;
    let how = Writing {
        writer: writer.as_ref(),
        likely: &std::mem::take(&mut request.likely_partitions),
        is_plain: request.batch.is_empty(),
        wants_no_promise: request.acks() == Acks::None,
        is_alone,
        pipeline: Some(pipeline),
    };
    broker.write(&topic, batches(broker, &topic, request)?, how)
}

fn batches(
    broker: &Access,
    topic: &Topic,
    request: ProduceRequest,
) -> Result<Vec<(Target, Batch)>> {
    let problem = match (&request.records[..], &request.batch[..], request.partition) {
        ([], [], _) => "the request has neither records nor a batch",
        ([_, ..], [_, ..], _) => "the request has both records and a batch; give one",
        ([], _, None) => "a request with a batch must name its partition",
        ([], _, Some(partition)) => {
            let target = Target { partition, indexes: Vec::new() };
            return Ok(vec![(target, Batch::parse(request.batch)?)]);
        }
        (records, [], partition) => return Ok(encode(broker, topic, records, partition)),
    };
    Err(ErrorKind::InvalidArgument.because(problem))
}

fn encode(
    broker: &Access,
    topic: &Topic,
    records: &[v1::Record],
    partition: Option<u32>,
) -> Vec<(Target, Batch)> {
    let (now, mut spread) = (broker.now(), Spread::over(topic));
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
