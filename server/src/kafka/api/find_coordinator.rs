//! FindCoordinator 0 to 6, for groups and transactions.

use kafka_protocol::messages::find_coordinator_response::Coordinator;

use super::prelude::*;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

impl Api for FindCoordinatorRequest {
    const SERVED: RangeInclusive<i16> = 0..=6;
    const FIELDS: &[Field] = fields! {
        key: STRING.until(3), key_type: INT8.since(1), coordinator_keys: [STRING].since(4)
    };
    const MAY_BLOCK: bool = false;

    async fn answer(self, call: &Call) -> FindCoordinatorResponse {
        let found = match self.key_type {
            GROUP | TRANSACTION => Coordinator::default()
                .with_node_id(NODE)
                .with_host(call.host.clone())
                .with_port(call.port)
                .with_error_message(None),
            _ => Coordinator::default()
                .with_error_code(Code::InvalidRequest.code())
                .with_error_message(Some(text("Tidelog has no share groups")))
                .with_node_id(BrokerId(-1))
                .with_port(-1),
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
