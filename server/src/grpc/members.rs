//! Joining a group and staying in it.

use std::sync::Arc;
use std::time::Duration;

use tidelog_broker::access::{Access, Assignment, Grant, HeartbeatReply, MemberRef};
use tidelog_broker::{PendingCommit, stopping};
use tidelog_coordinator::group::{MemberMetadata, Subscription};
use tidelog_proto::v1::{self, HeartbeatRequest, HeartbeatResponse, JoinRequest, JoinResponse};
use tidelog_protocol::Result;
use tokio::time::{Instant, sleep_until};

use super::Service;
use super::convert::encode_bookmark;
use crate::net::forwarding::MAX_LONG_POLL;

const DEFAULT_SESSION_TIMEOUT_MS: u32 = 10_000;
const DEFAULT_RELEASE_TIMEOUT_MS: u32 = 300_000;

pub fn join(access: &Access, request: JoinRequest) -> Result<PendingCommit<JoinResponse>> {
    let or_default = |ms, default| if ms == 0 { default } else { ms };
    let (topics, patterns) = (request.topics, request.patterns);
    let metadata = MemberMetadata {
        subscription: Subscription { topics, patterns, ..Subscription::default() },
        static_id: request.static_id,
        client_name: request.client_name,
        address: access.address().ip().to_string(),
        session_timeout_ms: or_default(request.session_timeout_ms, DEFAULT_SESSION_TIMEOUT_MS),
        release_timeout_ms: or_default(request.release_timeout_ms, DEFAULT_RELEASE_TIMEOUT_MS),
        ..MemberMetadata::default()
    };
    let assignment = access.member_of(&request.group)?.join(&request.member_id, metadata);
    Ok(assignment.map(|assignment| JoinResponse { assignment: Some(encode(assignment)) }))
}

pub async fn heartbeat(service: &Service, request: HeartbeatRequest) -> Result<HeartbeatResponse> {
    let HeartbeatRequest { group, member_id: id, version, finishing, max_wait_ms, static_id } =
        request;
    let (group, began) = (Arc::new(group), Instant::now());
    let member = Arc::new(MemberRef { id, static_id, version });
    let heartbeat = {
        let (group, member) = (group.clone(), member.clone());
        move |access: &Access| {
            let finishing = finishing.iter().map(|it| (&*it.topic, it.partition)).collect();
            access.member_of(&group).map(|membership| membership.heartbeat(&member, &finishing))
        }
    };
    let assignment = match service.access.run(heartbeat).await?.committed().await? {
        HeartbeatReply::Changed(assignment) => Some(assignment),
        HeartbeatReply::Unchanged { change, max_wait } => {
            // In a cluster, the heartbeat may have been passed on by another node.
            let max_wait = if service.settings().is_clustered() {
                max_wait.min(MAX_LONG_POLL)
            } else {
                max_wait
            };
            let deadline = began + Duration::from_millis(max_wait_ms.into()).min(max_wait);
            tokio::select! {
                _ = change => {}
                () = sleep_until(deadline) => return Ok(HeartbeatResponse::default()),
                () = service.stop.cancelled() => return Err(stopping()),
            }
            let newer = move |access: &Access| {
                access.member_of(&group).map(|membership| membership.newer_assignment(&member))
            };
            service.access.run(newer).await?.committed().await?
        }
    };
    Ok(HeartbeatResponse { assignment: assignment.map(encode) })
}

fn encode(Assignment { version, grants, expects_more }: Assignment) -> v1::Assignment {
    let leases = grants.into_iter().map(|Grant { topic, partition, lease, bookmark }| v1::Lease {
        topic: topic.def.name().to_owned(),
        topic_id: topic.def.id.to_string(),
        partition,
        lease,
        bookmark: bookmark.map(|bookmark| encode_bookmark(&topic, partition, bookmark)),
    });
    v1::Assignment { version, leases: leases.collect(), expects_more }
}
