//! JoinGroup 0 to 9. A session timeout may be as short as 100 ms.

use bytes::Bytes;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;

use super::prelude::*;
use tidelog_coordinator::group::classic::{Entered, Identity, Joined, Peer, Protocol};

/// From this version on, a newcomer is given its id and asked to join again with it.
const FIRST_WITH_INVITATION: i16 = 4;
const FIRST_WITH_SKIP: i16 = 9;

impl Api for JoinGroupRequest {
    const SERVED: RangeInclusive<i16> = 0..=9;
    const FIELDS: &[Field] = fields! {
        group_id: STRING, session_timeout_ms: INT32, rebalance_timeout_ms: INT32.since(1),
        member_id: STRING, group_instance_id: STRING.since(5), protocol_type: STRING,
        protocols: [name: STRING, metadata: BYTES], reason: STRING.since(8)
    };

    async fn answer(self, call: Call) -> JoinGroupResponse {
        let mut who = identity(&self.group_id, &self.member_id, &self.group_instance_id, -1);
        if who.id.is_empty() {
            who.id = call.broker.new_member_id(if who.static_id.is_empty() {
                &call.client_id
            } else {
                &who.static_id
            });
        }
        let (given, made) = (self.member_id.clone(), text(&who.id));
        join(&call, who, self).await.unwrap_or_else(|refusal| {
            if refusal.code == Code::InconsistentGroupProtocol.code() {
                // The reply has no room for the reason.
                tracing::warn!(peer = %call.peer.status.address, "{}", or_empty(&refusal.message));
            }
            JoinGroupResponse::default()
                .with_error_code(refusal.code)
                .with_protocol_name((call.version < 7).then(Default::default))
                .with_member_id(if refusal.code == Code::MemberIdRequired.code() {
                    made
                } else {
                    given
                })
        })
    }
}

async fn join(
    call: &Call,
    who: Identity,
    request: JoinGroupRequest,
) -> Result<JoinGroupResponse, Refusal> {
    let (is_new, peer, kind) =
        (request.member_id.is_empty(), peer(call, &who, &request), request.protocol_type);
    let joiner = who.clone();
    if is_new && who.static_id.is_empty() && call.version >= FIRST_WITH_INVITATION {
        as_member(call, &who.group, move |it| it.invite(&joiner, &kind, &peer)).await?;
        return Err(Refusal::of(Code::MemberIdRequired));
    }
    let entered =
        as_member(call, &who.group, move |it| it.join_classic(&joiner, is_new, &kind, peer))
            .await?;
    let Joined { mut charter, mut members } = awaited(call, &who, |it, who| it.joined(who)).await?;

    // A leader that has only restarted must not assign again, since nobody would hear of it.
    let mut skip_assignment = false;
    if let Entered::InPlaceOf(predecessor) = entered
        && charter.leader == who.id
    {
        skip_assignment = call.version >= FIRST_WITH_SKIP;
        if !skip_assignment {
            (charter.leader, members) = (predecessor, Vec::new());
        }
    }
    let members = members.into_iter().map(|(id, static_id, metadata)| {
        JoinGroupResponseMember::default()
            .with_member_id(text(id))
            .with_group_instance_id(nullable(&static_id))
            .with_metadata(metadata)
    });
    Ok(JoinGroupResponse::default()
        .with_generation_id(charter.generation)
        .with_protocol_type(Some(text(charter.protocol_type)))
        .with_protocol_name(Some(text(charter.protocol)))
        .with_leader(text(charter.leader))
        .with_skip_assignment(skip_assignment)
        .with_member_id(text(who.id))
        .with_members(members.collect()))
}

fn peer(call: &Call, who: &Identity, request: &JoinGroupRequest) -> Peer {
    let protocols = request
        .protocols
        .iter()
        .map(|it| Protocol { name: it.name.to_string(), metadata: Bytes::clone(&it.metadata) });
    let session_timeout_ms = request.session_timeout_ms.max(0) as u32;
    Peer {
        static_id: who.static_id.clone(),
        client_name: call.client_name(),
        address: call.address(),
        session_timeout_ms,
        rebalance_timeout_ms: u32::try_from(request.rebalance_timeout_ms)
            .unwrap_or(session_timeout_ms),
        protocols: protocols.collect(),
        ..Peer::default()
    }
}
