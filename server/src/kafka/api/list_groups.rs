//! ListGroups 0 to 5. An empty group is listed as `classic`, whichever protocol it last used.
//! Clients ask every node and add up the answers, so only the coordinator lists anything.

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::protocol::StrBytes;
use tidelog_broker::access::Coordinator;

use super::prelude::*;

impl Api for ListGroupsRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;
    const FIELDS: &[Field] =
        fields! { states_filter: [STRING].since(4), types_filter: [STRING].since(5) };

    async fn answer(self, call: &Call) -> ListGroupsResponse {
        if Nodes::of(call).is_elsewhere(Coordinator::Groups) {
            return ListGroupsResponse::default();
        }
        let all = call.access.map_groups(|group| {
            let group_type = if group.is_broker_assigned() { "consumer" } else { "classic" };
            ListedGroup::default()
                .with_group_id(GroupId(text(&group.name)))
                .with_protocol_type(text(protocol_type_of(group)))
                .with_group_state(text(state_of(group)))
                .with_group_type(text(group_type))
        });
        let all = all.await.map_err(|error| {
            Refusal::of_group(error).recode(Code::NotCoordinator, Code::CoordinatorLoadInProgress)
        });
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
