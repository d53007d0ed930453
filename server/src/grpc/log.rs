//! The calls of the `Log` service that carry no more than one record.

use tidelog_proto::v1::log_server::Log;
use tidelog_proto::v1::{
    CheckFilterRequest, CheckFilterResponse, GetRequest, GetResponse, Header, InitProducerRequest,
    InitProducerResponse, ListOffsetsRequest, ListOffsetsResponse, PartitionOffset, Record,
};
use tidelog_protocol::ErrorKind;
use tidelog_protocol::batch::Headers;
use tonic::Request;

use super::{Reply, Service, fetch};
use tidelog_broker::Start;
use tidelog_broker::access::Direction;
use tidelog_broker::filter::Filter;

/// Each takes over fifty bytes in a reply that is being made, and may take two in its batch.
const MAX_HEADERS: usize = 10_000;

#[tonic::async_trait]
impl Log for Service {
    async fn init_producer(&self, _: Request<InitProducerRequest>) -> Reply<InitProducerResponse> {
        self.call_async(|broker| async move {
            Ok(InitProducerResponse { producer_id: broker.new_producer_id().await? })
        })
        .await
    }

    async fn check_filter(
        &self,
        request: Request<CheckFilterRequest>,
    ) -> Reply<CheckFilterResponse> {
        self.call(move |broker| {
            broker.check_login()?;
            Filter::parse(&request.get_ref().filter).map(|_| CheckFilterResponse {})
        })
        .await
    }

    async fn get(&self, request: Request<GetRequest>) -> Reply<GetResponse> {
        let GetRequest { topic, key } = request.into_inner();
        self.stop.run_until_cancelled(self.broker.pace(Direction::Fetch)).await;
        self.call(move |broker| {
            let topic = broker.topic(&topic, "")?;
            let nothing =
                GetResponse { topic_id: topic.def.id.to_string(), ..GetResponse::default() };
            let Some((partition, found)) = broker.read(&topic)?.latest(&key)? else { return Ok(nothing) };
            if Headers::from_encoded(&found.headers).nth(MAX_HEADERS).is_some() {
return Err(ErrorKind::LimitReached.because(format!("the record has over {MAX_HEADERS} headers; fetch offset {} of partition {partition}", found.offset)));
}
let headers = Headers::from_encoded(&found.headers).map(|(key, value)| Header {
                key: key.to_owned(),
                value: value.map(|it| found.headers.slice_ref(it)),
            });
            let record = Record {
                key: Some(key),
                headers: headers.collect(),
                value: found.value,
                event_time: Some(found.event_time.0),
                offset: found.offset.0,
                append_time: found.append_time.0,
            };
            Ok(GetResponse { record: Some(record), partition, ..nothing })
        })
        .await
    }

    async fn list_offsets(
        &self,
        request: Request<ListOffsetsRequest>,
    ) -> Reply<ListOffsetsResponse> {
        let isolation = request.get_ref().isolation().into();
        let ListOffsetsRequest { topic, partitions, position, .. } = request.into_inner();
        self.call(move |broker| {
            let topic = broker.topic(&topic, "")?;
            let from = Start { isolation, ..fetch::decode_from(position) };
            let located = broker.locate(&topic, &partitions, from)?;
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
