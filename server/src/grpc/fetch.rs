//! `Fetch`: a long poll on one partition.

use std::time::Duration;

use tidelog_broker::ReadFrom;
use tidelog_broker::filter::Filter;
use tidelog_broker::reader::{PartitionCursor, PartitionRead, ReadContext, Reader, Reply, Sent};
use tidelog_proto::to_status;
use tidelog_proto::v1::FetchRequest;
use tidelog_protocol::{Error, Result};
use tokio::time::Instant;
use tonic::Status;

use super::Service;
use super::convert::decode_from;
use super::records::{Encoding, Response};
use super::wire::{Inbound, Outbound};
use crate::net::Packet;

const MAX_WAIT: Duration = Duration::from_secs(300);

pub fn read_context(service: &Service, outbound: &Outbound) -> ReadContext {
    let (access, memory) = (service.access.clone(), outbound.memory.clone());
    ReadContext { access, memory, stop: service.stop.clone(), threads: None }
}

pub async fn long_poll(
    service: &Service,
    mut inbound: Inbound,
    outbound: &Outbound,
) -> Result<(), Status> {
    let (request, _permits): (FetchRequest, _) =
        inbound.only().await?.decode(&inbound.peer).await?;
    let deadline = Instant::now() + Duration::from_millis(request.max_wait_ms.into()).min(MAX_WAIT);
    let topic = service.access.topic(&request.topic, &request.topic_id).map_err(to_status)?;
    let filter = Filter::parse(&request.filter).map_err(to_status)?;
    let encoding = Encoding::new(request.format(), request.max_bytes, &filter);
    let from = ReadFrom { isolation: request.isolation().into(), ..decode_from(request.from) };

    let mut reader = Reader::new(read_context(service, outbound), filter);
    reader.follow((), PartitionCursor::new(topic, request.partition, from, 0));
    let reply = FetchReply { encoding, latest: Ok(Response::default()) };
    let (reply, permit) = reader.read(reply, deadline).await;

    let Response { head, records } = reply.latest.map_err(to_status)?;
    let mut packet = Packet::default();
    packet.push_message(&head, records);
    outbound.send(packet, permit);
    Ok(())
}

struct FetchReply {
    encoding: Encoding,
    /// The outcome of the latest turn. Every earlier turn found nothing.
    latest: Result<Response>,
}

impl Reply for FetchReply {
    fn decodes(&self) -> bool {
        self.encoding.decodes()
    }

    fn max_bytes(&self, _: &PartitionCursor) -> Option<u64> {
        Some(self.encoding.max_bytes)
    }

    fn add(&mut self, read: &mut PartitionRead) -> Result<Sent> {
        let (response, sent) = self.encoding.encode(read)?;
        self.latest = Ok(response);
        Ok(sent)
    }

    fn fail(&mut self, _: &PartitionCursor, error: Error) {
        self.latest = Err(error);
    }

    fn is_ready(&self) -> bool {
        self.latest.as_ref().map_or(true, |it| it.head.next_offset > it.head.from_offset)
    }
}
