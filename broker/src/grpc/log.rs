//! The calls of the `Log` service that carry no records.

use tidelog_proto::v1::log_server::Log;
use tidelog_proto::v1::{
    InitProducerRequest, InitProducerResponse, ListOffsetsRequest, ListOffsetsResponse,
    PartitionOffset,
};
use tonic::Request;

use super::{Reply, Service, fetch};
use crate::broker::Start;

#[tonic::async_trait]
impl Log for Service {
    async fn init_producer(&self, _: Request<InitProducerRequest>) -> Reply<InitProducerResponse> {
        self.call(|broker| Ok(InitProducerResponse { producer_id: broker.new_producer_id()? }))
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
            });
            Ok(ListOffsetsResponse { offsets: offsets.collect() })
        })
        .await
    }
}
