//! FindCoordinator 0 to 6, for groups and transactions. One node coordinates all groups, and one all
//! transactions.

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use tidelog_broker::access;

use super::prelude::*;
use crate::kafka::nodes::LiveNode;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

impl Api for FindCoordinatorRequest {
    const SERVED: RangeInclusive<i16> = 0..=6;
    const FIELDS: &[Field] = fields! {
        key: STRING.until(3), key_type: INT8.since(1), coordinator_keys: [STRING].since(4)
    };
    const MAY_BLOCK: bool = false;

    async fn answer(self, call: &Call) -> FindCoordinatorResponse {
        let found = match find(call, self.key_type) {
            Ok(node) => Coordinator::default()
                .with_node_id(node.id)
                .with_host(node.host)
                .with_port(node.port)
                .with_error_message(None),
            refused => with_outcome!(Coordinator, &refused).with_node_id(NO_NODE).with_port(-1),
        };
        let response = FindCoordinatorResponse::default();
        if call.version >= 4 {
            let each = self.coordinator_keys.into_iter().map(|key| found.clone().with_key(key));
            return response.with_coordinators(each.collect());
        }
        response
            .with_error_code(found.error_code)
            .with_error_message(found.error_message)
            .with_node_id(found.node_id)
            .with_host(found.host)
            .with_port(found.port)
    }
}

fn find(call: &Call, key_type: i8) -> Result<LiveNode, Refusal> {
    let which = match key_type {
        GROUP => access::Coordinator::Groups,
        TRANSACTION => access::Coordinator::Transactions,
        _ => return refuse(Code::InvalidRequest, "Tidelog has no share groups"),
    };
    let why = "no node is known to run the coordinator; see `tidelog cluster status`";
    Nodes::of(call)
        .coordinator(which)
        .cloned()
        .ok_or_else(|| Refusal::because(Code::CoordinatorNotAvailable, why))
}
