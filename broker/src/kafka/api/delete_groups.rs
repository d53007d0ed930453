//! DeleteGroups 0 to 2.

use super::prelude::*;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;

impl Api for DeleteGroupsRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;
    const FIELDS: &[Field] = &[TEXTS];

    async fn answer(self, call: Call) -> DeleteGroupsResponse {
        let mut response = DeleteGroupsResponse::default();
        for id in distinct(self.groups_names, Clone::clone) {
            let name = id.to_string();
            let outcome =
                coordinated(&call, &id, move |broker| broker.delete_bookmarks(&name, &[])).await;
            response.results.push(
                DeletableGroupResult::default()
                    .with_group_id(id)
                    .with_error_code(Refusal::in_outcome(&outcome).code),
            );
        }
        response
    }
}
