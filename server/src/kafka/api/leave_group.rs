//! LeaveGroup 0 to 5.

use kafka_protocol::messages::leave_group_response::MemberResponse;

use super::prelude::*;

const FIRST_WITH_MEMBERS: i16 = 3;

impl Api for LeaveGroupRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;
    const FIELDS: &[Field] = fields! {
        group_id: STRING, member_id: STRING.until(2),
        members: [member_id: STRING, group_instance_id: STRING, reason: STRING.since(5)].since(3)
    };
    const MAY_BLOCK: bool = false;

    async fn answer(self, call: &Call) -> LeaveGroupResponse {
        let members = self.members.iter();
        let leavers: Vec<_> = match call.version {
            ..FIRST_WITH_MEMBERS => vec![identity(&self.member_id, &None, -1)],
            _ => members.map(|it| identity(&it.member_id, &it.group_instance_id, -1)).collect(),
        };
        let response = LeaveGroupResponse::default();
        let left = as_member(call, &self.group_id, move |it| it.classic_leave(&leavers)).await;
        let Ok(outcomes) = left else { return response.with_error_code(code_of(&left)) };
        let mut codes = outcomes.into_iter().map(|it| code_of(&it.map_err(Refusal::of_group)));
        if call.version < FIRST_WITH_MEMBERS {
            return response.with_error_code(codes.next().expect("one member left"));
        }
        let members = self.members.into_iter().zip(codes).map(|(it, code)| {
            MemberResponse::default()
                .with_member_id(it.member_id)
                .with_group_instance_id(it.group_instance_id)
                .with_error_code(code)
        });
        response.with_members(members.collect())
    }
}
