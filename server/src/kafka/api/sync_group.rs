//! SyncGroup 0 to 5.

use tidelog_coordinator::group::classic::SyncReply;

use super::prelude::*;

impl Api for SyncGroupRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;
    const FIELDS: &[Field] = fields! {
        group_id: STRING, generation_id: INT32, member_id: STRING,
        group_instance_id: STRING.since(3), protocol_type: STRING.since(5),
        protocol_name: STRING.since(5), assignments: [member_id: STRING, assignment: BYTES]
    };
    const MAY_BLOCK: bool = false;

    async fn answer(self, call: &Call) -> SyncGroupResponse {
        let synced = sync(call, self).await;
        synced.unwrap_or_else(|refusal| SyncGroupResponse::default().with_error_code(refusal.code))
    }
}

async fn sync(call: &Call, request: SyncGroupRequest) -> Result<SyncGroupResponse, Refusal> {
    let who = identity(&request.member_id, &request.group_instance_id, request.generation_id);
    let assignments =
        request.assignments.into_iter().map(|it| (it.member_id.to_string(), it.assignment));
    let (sender, assignments) = (who.clone(), assignments.collect());
    as_member(call, &request.group_id, move |it| it.classic_sync(&sender, assignments)).await?;
    let SyncReply { metadata, assignment } =
        await_reply(call, &request.group_id, &who, |it, who| it.classic_sync_reply(who)).await?;
    let (kind, protocol) = (Some(text(metadata.protocol_type)), Some(text(metadata.protocol)));
    if request.protocol_type.or(kind.clone()) != kind
        || request.protocol_name.or(protocol.clone()) != protocol
    {
        return Err(Refusal::of(Code::InconsistentGroupProtocol));
    }
    Ok(SyncGroupResponse::default()
        .with_protocol_type(kind)
        .with_protocol_name(protocol)
        .with_assignment(assignment))
}
