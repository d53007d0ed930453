//! JoinGroup 0 to 9. A session timeout may be as short as 100 ms.

use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use tidelog_coordinator::group::classic::{
    ClassicMember, Identity, JoinOutcome, JoinReply, MemberSubscription, Protocol,
};

use super::prelude::*;

/// From this version on, a newcomer is given its id and asked to join again with it.
const FIRST_WITH_ID_REQUIRED: i16 = 4;
const FIRST_WITH_SKIP: i16 = 9;

impl Api for JoinGroupRequest {
    const SERVED: RangeInclusive<i16> = 0..=9;
    const FIELDS: &[Field] = fields! {
        group_id: STRING, session_timeout_ms: INT32, rebalance_timeout_ms: INT32.since(1),
        member_id: STRING, group_instance_id: STRING.since(5), protocol_type: STRING,
        protocols: [name: STRING, metadata: BYTES], reason: STRING.since(8)
    };
    const MAY_BLOCK: bool = false;

    async fn answer(self, call: &Call) -> JoinGroupResponse {
        let mut who = identity(&self.member_id, &self.group_instance_id, -1);
        if who.id.is_empty() {
            let prefix = if who.static_id.is_empty() { &*call.client_id } else { &who.static_id };
            who.id = call.access.new_member_id(prefix);
        }
        let (given, made) = (self.member_id.clone(), text(&who.id));
        join(call, who, self).await.unwrap_or_else(|refusal| {
            if refusal.code == Code::InconsistentGroupProtocol.code() {
                // The reply has no room for the reason.
                tracing::warn!(peer = %call.peer.status.address, "{}", or_empty(&refusal.message));
            }
            let is_id_required = refusal.code == Code::MemberIdRequired.code();
            JoinGroupResponse::default()
                .with_error_code(refusal.code)
                .with_protocol_name((call.version < 7).then(Default::default))
                .with_member_id(if is_id_required { made } else { given })
        })
    }
}

async fn join(
    call: &Call,
    who: Identity,
    request: JoinGroupRequest,
) -> Result<JoinGroupResponse, Refusal> {
    let (is_new, member) = (request.member_id.is_empty(), decode_member(call, &who, &request));
    let (group, kind, joiner) = (request.group_id, request.protocol_type, who.clone());
    if is_new && who.static_id.is_empty() && call.version >= FIRST_WITH_ID_REQUIRED {
        as_member(call, &group, move |it| it.reserve_classic_id(&joiner, &kind, &member)).await?;
        return Err(Refusal::of(Code::MemberIdRequired));
    }
    let outcome =
        as_member(call, &group, move |it| it.classic_join(&joiner, is_new, &kind, member)).await?;
    let JoinReply { mut metadata, mut members } =
        await_reply(call, &group, &who, |it, who| it.classic_join_reply(who)).await?;

    // A leader that has only restarted must not assign again, since no other member would be told.
    let mut skip_assignment = false;
    if let JoinOutcome::Replaced(predecessor) = outcome
        && metadata.leader == who.id
    {
        skip_assignment = call.version >= FIRST_WITH_SKIP;
        if !skip_assignment {
            (metadata.leader, members) = (predecessor, Vec::new());
        }
    }
    let members = members.into_iter().map(|MemberSubscription { id, static_id, metadata }| {
        JoinGroupResponseMember::default()
            .with_member_id(text(id))
            .with_group_instance_id(nullable(&static_id))
            .with_metadata(metadata)
    });
    Ok(JoinGroupResponse::default()
        .with_generation_id(metadata.generation)
        .with_protocol_type(Some(text(metadata.protocol_type)))
        .with_protocol_name(Some(text(metadata.protocol)))
        .with_leader(text(metadata.leader))
        .with_skip_assignment(skip_assignment)
        .with_member_id(text(who.id))
        .with_members(members.collect()))
}

fn decode_member(call: &Call, who: &Identity, request: &JoinGroupRequest) -> ClassicMember {
    let protocols = request.protocols.iter();
    let protocols =
        protocols.map(|it| Protocol { name: it.name.to_string(), metadata: it.metadata.clone() });
    let session_timeout_ms = request.session_timeout_ms.max(0) as u32;
    ClassicMember {
        static_id: who.static_id.clone(),
        client_name: call.client_name(),
        address: call.address(),
        session_timeout_ms,
        rebalance_timeout_ms: u32::try_from(request.rebalance_timeout_ms)
            .unwrap_or(session_timeout_ms),
        protocols: protocols.collect(),
        ..ClassicMember::default()
    }
}
