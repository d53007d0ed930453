//! ListGroups 0 to 5. An empty group is listed as `classic`, whichever protocol it last used.

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::protocol::StrBytes;

use super::prelude::*;

impl Api for ListGroupsRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;
    const FIELDS: &[Field] =
        fields! { states_filter: [STRING].since(4), types_filter: [STRING].since(5) };

    async fn answer(self, call: &Call) -> ListGroupsResponse {
        let all = call.access.map_groups(|group| {
            let group_type = if group.is_broker_assigned() { "consumer" } else { "classic" };
            ListedGroup::default()
                .with_group_id(GroupId(text(&group.name)))
                .with_protocol_type(text(protocol_type_of(group)))
                .with_group_state(text(state_of(group)))
                .with_group_type(text(group_type))
        });
        let all = all.await.map_err(Refusal::of_group);
        let response = ListGroupsResponse::default().with_error_code(code_of(&all));
        let passes = |filter: &[StrBytes], value: &str| {
            filter.is_empty() || filter.iter().any(|it| it.eq_ignore_ascii_case(value))
        };
        let mut groups = all.unwrap_or_default();
        groups.retain(|it| {
            passes(&self.states_filter, &it.group_state)
                && passes(&self.types_filter, &it.group_type)
        });
        response.with_groups(groups)
    }
}
