//! DeleteGroups 0 to 2. As on the other wires, a stream job's topics go with its group.

use super::prelude::*;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;

impl Api for DeleteGroupsRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;
    const FIELDS: &[Field] = fields! { groups_names: [STRING] };

    async fn answer(self, call: Call) -> DeleteGroupsResponse {
        let mut response = DeleteGroupsResponse::default();
        for id in distinct(self.groups_names, Clone::clone) {
            let name = id.to_string();
            let delete = |it: Access| async move {
                Ok(PendingCommit::ready(it.delete_group(&name, false).await))
            };
            let outcome = coordinated(&call, &id, delete).await;
            response.results.push(
                DeletableGroupResult::default()
                    .with_group_id(id)
                    .with_error_code(Refusal::in_outcome(&outcome).code),
            );
        }
        response
    }
}
