//! What the APIs about groups have in common.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;
use tidelog_broker::PendingCommit;
use tidelog_broker::access::{Awaited, Membership};
use tidelog_coordinator::group::classic::{Identity, Phase};
use tidelog_coordinator::group::{self, Bookmark, Group, GroupState};
use tidelog_protocol::{Resource, Result, Right};
use tidelog_storage::log::LogId;

use crate::kafka::call::{Call, or_empty};
use crate::kafka::error::Refusal;

/// The names of the assignors that the broker has.
pub const UNIFORM: &str = "uniform";
pub const RANGE: &str = "range";

pub fn identity(id: &str, static_id: &Option<StrBytes>, generation: i32) -> Identity {
    Identity { id: id.to_owned(), static_id: or_empty(static_id), generation }
}

pub fn decode_bookmark(
    call: &Call,
    topic: &str,
    index: i32,
    offset: i64,
    epoch: i32,
    metadata: &Option<StrBytes>,
) -> Result<(LogId, Bookmark), Refusal> {
    let (topic, partition) = call.partition(topic, index)?;
    call.access.require(Right::Read, Resource::Topic, topic.def.name())?;
    let metadata = or_empty(metadata);
    group::check_metadata(&metadata).map_err(|_| Refusal::of(Code::OffsetMetadataTooLarge))?;
    let bookmark = Bookmark {
        offset: offset.max(0) as u64,
        negative_offset: (offset < 0).then_some(offset),
        epoch: epoch.max(0) as u64,
        leader_epoch: Some(epoch.max(-1)),
        metadata,
        ..Bookmark::default()
    };
    Ok((topic.log(partition), bookmark))
}

pub async fn find_group(call: &Call, name: &str) -> Result<Group, Refusal> {
    let group = coordinated(name, async { call.access.group(name)?.find().await }).await?;
    // Kafka's tools match on this text.
    group.ok_or_else(|| Refusal::because(Code::GroupIdNotFound, format!("Group {name} not found.")))
}

/// Checks the name of `group`, and then awaits `work`, which calls the group coordinator.
pub async fn coordinated<T>(
    group: &str,
    work: impl Future<Output = Result<T>>,
) -> Result<T, Refusal> {
    group::check_name(group).map_err(|error| Refusal::because(Code::InvalidGroupId, error))?;
    work.await.map_err(Refusal::of_group)
}

/// Takes one step as a member of `group`, on a thread that may block, and waits for its commit.
pub async fn as_member<T: Send + 'static>(
    call: &Call,
    group: &str,
    step: impl FnOnce(Membership) -> PendingCommit<T> + Send + 'static,
) -> Result<T, Refusal> {
    let name = group.to_owned();
    let pending = call.access.run(move |access| access.member_of(&name).map(step));
    coordinated(group, async { pending.await?.committed().await }).await
}

/// Asks until the coordinator has a reply for the member. The group's own timeouts bound the wait.
pub async fn await_reply<T: Send + 'static>(
    call: &Call,
    group: &str,
    who: &Identity,
    ask: fn(&Membership, &Identity) -> PendingCommit<Awaited<T>>,
) -> Result<T, Refusal> {
    loop {
        let who = who.clone();
        let change = match as_member(call, group, move |it| ask(&it, &who)).await? {
            Ok(reply) => return Ok(reply),
            Err(change) => change,
        };
        if call.stop.run_until_cancelled(change).await.is_none() {
            return Err(Refusal::of(Code::CoordinatorNotAvailable));
        }
    }
}

/// Kafka's name for the group's state.
pub fn state_of(group: &Group) -> &'static str {
    match (group.state(), group.classic.metadata.phase()) {
        (GroupState::Empty, _) => "Empty",
        (GroupState::Stable, _) => "Stable",
        (GroupState::Rebalancing, Phase::Joining) => "PreparingRebalance",
        (GroupState::Rebalancing, Phase::Syncing) => "CompletingRebalance",
        (GroupState::Rebalancing, _) => "Reconciling",
    }
}

pub fn protocol_type_of(group: &Group) -> &str {
    if group.is_broker_assigned() { "consumer" } else { &group.classic.metadata.protocol_type }
}

pub fn assignor_of(group: &Group) -> &'static str {
    if group.uses_range_assignor() { RANGE } else { UNIFORM }
}
