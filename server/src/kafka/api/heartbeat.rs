//! Heartbeat 0 to 4.

use super::prelude::*;

impl Api for HeartbeatRequest {
    const SERVED: RangeInclusive<i16> = 0..=4;
    const FIELDS: &[Field] = fields! {
        group_id: STRING, generation_id: INT32, member_id: STRING,
        group_instance_id: STRING.since(3)
    };
    const MAY_BLOCK: bool = false;

    async fn answer(self, call: &Call) -> HeartbeatResponse {
        let who = identity(&self.member_id, &self.group_instance_id, self.generation_id);
        let outcome = as_member(call, &self.group_id, move |it| it.classic_heartbeat(&who));
        HeartbeatResponse::default().with_error_code(code_of(&outcome.await))
    }
}
