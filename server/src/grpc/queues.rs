//! The `Queues` service.

use std::time::Duration;

use prost::Message;
use tidelog_broker::access::Received;
use tidelog_broker::{Depth, NewQueue, QueueStatus};
use tidelog_coordinator::queue::{self, QueueChange};
use tidelog_proto::to_status;
use tidelog_proto::v1::queues_server::Queues;
use tidelog_proto::v1::*;
use tidelog_protocol::{ErrorKind, Result};
use tonic::{Request, Status};

use super::convert::decode_from;
use super::records::{Plain, field_len, open_field};
use super::wire::{Inbound, Outbound};
use super::{Reply, Service};
use crate::net::Packet;
use crate::net::forwarding::on_coordinator;
use crate::net::jobs::{ReceiveJobs, topic_of};

/// The field number of `ReceiveResponse.jobs`.
const JOBS_FIELD: u32 = 2;

/// This bypasses the generated service, so that the records are encoded as those of a fetch are.
pub async fn receive(
    service: &Service,
    mut inbound: Inbound,
    outbound: &Outbound,
) -> Result<(), Status> {
    let (ReceiveRequest { queue, max_jobs, max_wait_ms }, _permits) =
        inbound.only().await?.decode(&inbound.peer).await?;
    // A peer that does not read its replies gets no more until their memory is granted.
    drop(outbound.memory.acquire(0).await);
    let max_wait = Duration::from_millis(max_wait_ms.into());
    let task = ReceiveJobs { queue: queue.clone(), max_jobs, max_wait };
    let received = on_coordinator(task, service, &service.access, &inbound.peer).await;
    let Received { topic, lease, jobs, .. } = received.map_err(to_status)?;

    let mut encoded = Packet::default();
    for job in &jobs {
        let (attempt, partition, topic) =
            (job.attempt, job.partition, topic_of(job, &queue, &topic));
        let rest = Job { receipt: job.receipt.clone(), attempt, record: None, topic, partition };
        // `Job.record` has the same field number as `FetchResponse.records`.
        let (record, out) = (Plain::of_queued(&job.record), &mut encoded.tail);
        open_field(JOBS_FIELD, rest.encoded_len() + field_len(record.len), out);
        rest.encode(out).expect("a vector grows");
        record.encode(out);
    }
    let mut packet = Packet::default();
    packet.push_message(
        &ReceiveResponse { lease_ms: lease.as_millis() as u64, jobs: Vec::new() },
        encoded,
    );
    outbound.send(packet, outbound.memory.charge(0));
    Ok(())
}

#[tonic::async_trait]
impl Queues for Service {
    async fn create_queue(
        &self,
        request: Request<CreateQueueRequest>,
    ) -> Reply<CreateQueueResponse> {
        let CreateQueueRequest { name, topic, settings, ordered, from } = request.into_inner();
        let (from, settings) = (decode_from(from).position, decode_settings(settings));
        let new = NewQueue { name, topic, from, is_ordered: ordered, settings };
        self.call_async(|access| async move {
            Ok(CreateQueueResponse { queue: Some(encode(access.create_queue(new).await?)) })
        })
        .await
    }

    async fn list_queues(&self, _: Request<ListQueuesRequest>) -> Reply<ListQueuesResponse> {
        let access = self.access.clone();
        let all = self.survey(async move { access.list_queues(usize::MAX).await }).await;
        super::reply(
            all.map(|all| ListQueuesResponse { queues: all.into_iter().map(encode).collect() }),
        )
    }

    async fn describe_queue(
        &self,
        request: Request<DescribeQueueRequest>,
    ) -> Reply<DescribeQueueResponse> {
        let name = request.into_inner().name;
        self.call_async(|access| async move {
            Ok(DescribeQueueResponse { queue: Some(encode(access.describe_queue(&name).await?)) })
        })
        .await
    }

    async fn alter_queue(&self, request: Request<AlterQueueRequest>) -> Reply<AlterQueueResponse> {
        let AlterQueueRequest { name, settings } = request.into_inner();
        self.call_async(|access| async move {
            let altered = access.alter_queue(&name, &decode_settings(settings)).await?;
            Ok(AlterQueueResponse { queue: Some(encode(altered)) })
        })
        .await
    }

    async fn delete_queue(
        &self,
        request: Request<DeleteQueueRequest>,
    ) -> Reply<DeleteQueueResponse> {
        let name = request.into_inner().name;
        self.call_async(|access| async move {
            access.delete_queue(&name).await.map(|()| DeleteQueueResponse {})
        })
        .await
    }

    async fn redrive_queue(
        &self,
        request: Request<RedriveQueueRequest>,
    ) -> Reply<RedriveQueueResponse> {
        let name = request.into_inner().name;
        self.call_async(|access| async move {
            Ok(RedriveQueueResponse { records: access.redrive_queue(&name).await? })
        })
        .await
    }

    async fn settle(&self, request: Request<SettleRequest>) -> Reply<SettleResponse> {
        let SettleRequest { queue, settlements } = request.into_inner();
        self.call_async(|access| async move {
            let decoded = settlements.iter().map(decode_settlement).collect::<Result<Vec<_>>>()?;
            let verdicts = settlements.into_iter().zip(access.settle(&queue, &decoded).await?);
            let lost = verdicts.filter(|(_, is_settled)| !is_settled).map(|(it, _)| it.receipt);
            Ok(SettleResponse { lost: lost.collect() })
        })
        .await
    }
}

fn decode_settings(settings: Option<QueueSettings>) -> QueueChange {
    let QueueSettings { lease_ms, attempts, backoff_ms, filter } = settings.unwrap_or_default();
    let [lease, backoff] = [lease_ms, backoff_ms].map(|it| it.map(Duration::from_millis));
    QueueChange { lease, max_attempts: attempts, backoff, filter }
}

fn decode_settlement(given: &Settlement) -> Result<queue::Settlement> {
    let outcome = match given.outcome() {
        Outcome::Accept => queue::Outcome::Accept,
        Outcome::Release => queue::Outcome::Release,
        Outcome::Reject => queue::Outcome::Reject,
        Outcome::Renew => queue::Outcome::Renew,
        Outcome::Unspecified => {
            return Err(ErrorKind::InvalidArgument.because("a settlement has no outcome"));
        }
    };
    Ok(queue::Settlement { receipt: given.receipt.parse()?, outcome, error: given.error.clone() })
}

fn encode(QueueStatus { def, depth, error }: QueueStatus) -> Queue {
    let Depth { waiting, delayed, in_flight, dead, expired, oldest_age } = depth;
    Queue {
        name: def.name,
        topic: def.topic,
        settings: Some(QueueSettings {
            lease_ms: Some(def.lease_ms),
            attempts: Some(def.max_attempts),
            backoff_ms: Some(def.backoff_ms),
            filter: Some(def.filter),
        }),
        ordered: def.is_ordered,
        waiting,
        delayed,
        in_flight,
        dead,
        expired,
        oldest_age_ms: oldest_age.as_millis() as u64,
        error: error.map(Into::into),
    }
}
