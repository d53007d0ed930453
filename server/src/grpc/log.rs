//! The calls of the `Log` service that carry no more than one record.

use tidelog_broker::ReadFrom;
use tidelog_broker::filter::Filter;
use tidelog_broker::memory::ReplyBudget;
use tidelog_proto::framing::PREFIX_LEN;
use tidelog_proto::to_status;
use tidelog_proto::v1::log_server::Log;
use tidelog_proto::v1::{
    CheckFilterRequest, CheckFilterResponse, GetRequest, GetResponse, Header, InitProducerRequest,
    InitProducerResponse, ListOffsetsRequest, ListOffsetsResponse, PartitionOffset, Record,
};
use tidelog_protocol::batch::Headers;
use tidelog_protocol::{ErrorKind, Result};
use tidelog_storage::log::KeyedRecord;
use tonic::{Request, Status};

use super::convert::decode_from;
use super::fetch::read_context;
use super::wire::{Inbound, Outbound};
use super::{Reply, Service};
use crate::net::Packet;

/// A header may take two bytes in its batch, and takes over fifty while a reply is being made.
const MAX_HEADERS: usize = 10_000;

/// Looks up a key. This bypasses the generated service, which would encode the reply before it is paid for.
pub async fn get(
    service: &Service,
    mut inbound: Inbound,
    outbound: &Outbound,
) -> Result<(), Status> {
    let (GetRequest { topic, key }, _permits) = inbound.only().await?.decode(&inbound.peer).await?;
    let topic = service.access.topic(&topic, "").map_err(to_status)?;
    let nothing = GetResponse { topic_id: topic.def.id.to_string(), ..GetResponse::default() };
    let (rest, wanted) = (nothing.clone(), key.clone());
    let encode = move |found: KeyedRecord, partition, budget: &mut ReplyBudget| {
        let record = Record { key: Some(key.clone()), ..encode_found(found, partition)? };
        let response = GetResponse { record: Some(record), partition, ..rest.clone() };
        let len = PREFIX_LEN + prost::Message::encoded_len(&response);
        Ok(budget.spend(len as u64).then(|| {
            let mut packet = Packet::default();
            packet.tail.reserve_exact(len);
            packet.push_message(&response, Packet::default());
            packet
        }))
    };
    match read_context(service, outbound).look_up(topic, wanted, encode).await.map_err(to_status)? {
        Some((packet, permit)) => outbound.send(packet, permit),
        None => outbound.send_message(&nothing),
    }
    Ok(())
}

fn encode_found(found: KeyedRecord, partition: u32) -> Result<Record> {
    if Headers::from_encoded(&found.headers).nth(MAX_HEADERS).is_some() {
        return Err(ErrorKind::LimitReached.because(format!(
            "the record has over {MAX_HEADERS} headers; fetch offset {} of partition {partition}",
            found.offset
        )));
    }
    let headers = Headers::from_encoded(&found.headers).map(|(key, value)| Header {
        key: key.to_owned(),
        value: value.map(|it| found.headers.slice_ref(it)),
    });
    Ok(Record {
        key: None,
        headers: headers.collect(),
        value: found.value,
        event_time: Some(found.event_time.0),
        offset: found.offset.0,
        append_time: found.append_time.0,
    })
}

#[tonic::async_trait]
impl Log for Service {
    async fn init_producer(&self, _: Request<InitProducerRequest>) -> Reply<InitProducerResponse> {
        self.call_async(|access| async move {
            Ok(InitProducerResponse { producer_id: access.new_producer_id().await? })
        })
        .await
    }

    async fn check_filter(
        &self,
        request: Request<CheckFilterRequest>,
    ) -> Reply<CheckFilterResponse> {
        self.call(move |access| {
            access.check_login()?;
            Filter::parse(&request.get_ref().filter).map(|_| CheckFilterResponse {})
        })
        .await
    }

    async fn list_offsets(
        &self,
        request: Request<ListOffsetsRequest>,
    ) -> Reply<ListOffsetsResponse> {
        let isolation = request.get_ref().isolation().into();
        let ListOffsetsRequest { topic, partitions, position, .. } = request.into_inner();
        self.call_async(|access| async move {
            let topic = access.topic(&topic, "")?;
            let from = ReadFrom { isolation, ..decode_from(position) };
            let located = access.locate(&topic, &partitions, from).await?;
            let offsets = located.into_iter().map(|it| PartitionOffset {
                partition: it.partition,
                offset: it.offset.0,
                start_offset: it.start.0,
                end_offset: it.end.0,
                epoch: it.epoch,
                complete_at: it.complete_at.map(|time| time.0),
            });
            Ok(ListOffsetsResponse { offsets: offsets.collect() })
        })
        .await
    }
}
