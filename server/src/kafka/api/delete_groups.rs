//! DeleteGroups 0 to 2. As on the other wires, a stream job's topics go with its group.

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;

use super::prelude::*;

impl Api for DeleteGroupsRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;
    const FIELDS: &[Field] = fields! { groups_names: [STRING] };

    async fn answer(self, call: &Call) -> DeleteGroupsResponse {
        let mut results = Vec::new();
        for id in distinct(self.groups_names, Clone::clone) {
            let code = code_of(&coordinated(&id, call.access.delete_group(&id, false)).await);
            results.push(DeletableGroupResult::default().with_group_id(id).with_error_code(code));
        }
        DeleteGroupsResponse::default().with_results(results)
    }
}
