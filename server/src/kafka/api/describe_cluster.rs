//! DescribeCluster 0 to 2, for brokers. Only the nodes that are up are listed.

use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;

use super::prelude::*;

const BROKERS: i8 = 1;

impl Api for DescribeClusterRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;
    const FIELDS: &[Field] = fields! {
        include_cluster_authorized_operations: BOOL, endpoint_type: INT8.since(1),
        include_fenced_brokers: BOOL.since(2)
    };
    const MAY_BLOCK: bool = false;

    async fn answer(self, call: &Call) -> DescribeClusterResponse {
        if self.endpoint_type != BROKERS {
            let why = "this is a broker, and there is no separate controller";
            let refused = refuse::<()>(Code::MismatchedEndpointType, why);
            return with_outcome!(DescribeClusterResponse, &refused);
        }
        let nodes = Nodes::of(call);
        let brokers = nodes.live.iter().cloned().map(|node| {
            DescribeClusterBroker::default()
                .with_broker_id(node.id)
                .with_host(node.host)
                .with_port(node.port)
                .with_rack(node.rack)
        });
        let asked = self.include_cluster_authorized_operations;
        let allowed = operations(asked, &call.access, Resource::Broker, "");
        DescribeClusterResponse::default()
            .with_cluster_id(call.endpoint.cluster_id.clone())
            .with_controller_id(nodes.controller())
            .with_cluster_authorized_operations(allowed)
            .with_brokers(brokers.collect())
    }
}
