//! The `Log` service.

use futures_util::stream::BoxStream;
use tidelog_proto::v1::log_server::Log;
use tidelog_proto::v1::{
    FetchRequest, FetchResponse, InitProducerRequest, InitProducerResponse, ListOffsetsRequest,
    ListOffsetsResponse, PartitionOffset, ProduceRequest, ProduceResponse, SubscribeRequest,
};
use tonic::{Request, Response, Status, Streaming};

use super::{Reply, Service, fetch, produce, reply, subscription};
use crate::broker::Start;

#[tonic::async_trait]
impl Log for Service {
    async fn produce(&self, request: Request<ProduceRequest>) -> Reply<ProduceResponse> {
        reply(produce::unary(self, request.into_inner()).await)
    }

    type ProduceStreamStream = BoxStream<'static, Result<ProduceResponse, Status>>;

    async fn produce_stream(
        &self,
        requests: Request<Streaming<ProduceRequest>>,
    ) -> Reply<Self::ProduceStreamStream> {
        Ok(Response::new(Box::pin(produce::stream(self.clone(), requests.into_inner()))))
    }

    async fn init_producer(&self, _: Request<InitProducerRequest>) -> Reply<InitProducerResponse> {
        self.call(|broker| Ok(InitProducerResponse { producer_id: broker.new_producer_id()? }))
            .await
    }

    async fn fetch(&self, request: Request<FetchRequest>) -> Reply<FetchResponse> {
        reply(fetch::long_poll(self, request.into_inner()).await)
    }

    type SubscribeStream = BoxStream<'static, Result<FetchResponse, Status>>;

    async fn subscribe(
        &self,
        requests: Request<Streaming<SubscribeRequest>>,
    ) -> Reply<Self::SubscribeStream> {
        Ok(Response::new(Box::pin(subscription::start(self.clone(), requests.into_inner()))))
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
