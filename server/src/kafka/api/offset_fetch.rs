//! OffsetFetch 1 to 9. A bookmark reads back as it was committed, unless a power cut took the records
//! before it. The broker then moves the bookmark back, since not every client detects such a loss by
//! the leader epoch.

use std::collections::BTreeMap;

use kafka_protocol::messages::offset_fetch_response::*;
use tidelog_coordinator::group::Bookmark;

use super::prelude::*;

const FIRST_WITH_GROUPS: i16 = 8;

type Wanted = Option<Vec<(TopicName, Vec<i32>)>>;

impl Api for OffsetFetchRequest {
    const SERVED: RangeInclusive<i16> = 1..=9;
    const FIELDS: &[Field] = fields! {
        group_id: STRING.until(7), topics: [name: STRING, partition_indexes: [INT32]].until(7),
        groups: [
            group_id: STRING, member_id: STRING.since(9), member_epoch: INT32.since(9),
            topics: [name: STRING, partition_indexes: [INT32]]
        ].since(8),
        require_stable: BOOL.since(7)
    };

    async fn answer(self, call: &Call) -> OffsetFetchResponse {
        let mut response = OffsetFetchResponse::default();
        if call.version < FIRST_WITH_GROUPS {
            let wanted = self
                .topics
                .map(|all| all.into_iter().map(|it| (it.name, it.partition_indexes)).collect());
            let group = fetch(call, self.group_id, None, wanted, self.require_stable).await;
            return response
                .with_error_code(group.error_code)
                .with_topics(group.topics.into_iter().map(in_old_form).collect());
        }
        for group in distinct(self.groups, |it| it.group_id.clone()) {
            let wanted = group
                .topics
                .map(|all| all.into_iter().map(|it| (it.name, it.partition_indexes)).collect());
            let id = group.member_id.filter(|id| !id.is_empty());
            let member = id.map(|id| (id.to_string(), group.member_epoch));
            let found = fetch(call, group.group_id, member, wanted, self.require_stable).await;
            response.groups.push(found);
        }
        response
    }
}

async fn fetch(
    call: &Call,
    group: GroupId,
    member: Option<(String, i32)>,
    wanted: Wanted,
    stable: bool,
) -> OffsetFetchResponseGroup {
    let found = coordinated(&group, async {
        let view = call.access.group(&group)?;
        let unstable =
            if stable { view.unstable_bookmarks().committed().await? } else { Default::default() };
        let member = member.as_ref().map(|(id, epoch)| (&**id, *epoch));
        Ok((view.kafka_bookmarks(member).committed().await?, unstable))
    });
    let found = found.await;
    let code = code_of(&found);
    let (bookmarks, unstable) = found.unwrap_or_default();
    let is_unstable = |name: &str, index| {
        call.partition(name, index).is_ok_and(|(topic, at)| unstable.contains(&topic.log(at)))
    };
    let mut stored = BTreeMap::<TopicName, BTreeMap<i32, Bookmark>>::new();
    for entry in bookmarks {
        if entry.bookmark.is_reset_to_start {
            let offset = tidelog_protocol::Offset(entry.bookmark.offset);
            call.tell_to_start(&entry.topic, entry.partition, offset);
        }
        let partitions = stored.entry(name_of(&entry.topic)).or_default();
        partitions.insert(entry.partition as i32, entry.bookmark);
    }
    let all =
        || stored.iter().map(|(name, its)| (name.clone(), its.keys().copied().collect())).collect();
    let topics = merged(wanted.unwrap_or_else(all)).map(|(name, partitions)| {
        let code = match call.access.require(Right::Describe, Resource::Topic, &name) {
            Err(error) if code == 0 => Refusal::from(error).code,
            _ => code,
        };
        let partitions = distinct(partitions, |index| *index).map(|index| {
            let none = OffsetFetchResponsePartitions::default()
                .with_partition_index(index)
                .with_committed_offset(-1)
                .with_error_code(code);
            match stored.get(&name).and_then(|its| its.get(&index)) {
                _ if !unstable.is_empty() && is_unstable(&name, index) => {
                    none.with_error_code(Code::UnstableOffsetCommit.code())
                }
                None => none,
                Some(it) => none
                    .with_committed_offset(it.negative_offset.unwrap_or(it.offset as i64))
                    .with_committed_leader_epoch(it.leader_epoch.unwrap_or(wire_epoch(it.epoch)))
                    .with_metadata(Some(text(&it.metadata))),
            }
        });
        OffsetFetchResponseTopics::default().with_partitions(partitions.collect()).with_name(name)
    });
    OffsetFetchResponseGroup::default()
        .with_group_id(group)
        .with_error_code(code)
        .with_topics(topics.collect())
}

/// Each topic once, so that a short request cannot ask for one long bookmark many times.
fn merged(wanted: Vec<(TopicName, Vec<i32>)>) -> impl Iterator<Item = (TopicName, Vec<i32>)> {
    let mut partitions = BTreeMap::<_, Vec<_>>::new();
    wanted.iter().for_each(|(name, its)| partitions.entry(name.clone()).or_default().extend(its));
    wanted.into_iter().filter_map(move |(name, _)| partitions.remove_entry(&name))
}

fn in_old_form(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|it| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(it.partition_index)
            .with_committed_offset(it.committed_offset)
            .with_committed_leader_epoch(it.committed_leader_epoch)
            .with_metadata(it.metadata)
            .with_error_code(it.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}
