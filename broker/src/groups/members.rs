//! A group's members and topics in one form, whichever protocol the members speak.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidelog_coordinator::group::classic::embedded::TopicPartitions;
use tidelog_coordinator::group::{Group, MemberMetadata};
use tidelog_storage::log::LogId;
use uuid::Uuid;

use super::Groups;
use crate::partitions::Topic;

pub struct MemberDescription {
    pub id: String,
    pub metadata: MemberMetadata,
    pub partitions: Vec<LogId>,
    /// The revoked partitions that the member has not given up yet.
    pub finishing: Vec<LogId>,
    pub is_away: bool,
}

impl Groups {
    /// The members, by id.
    pub fn describe_members(&self, group: &Group) -> Vec<MemberDescription> {
        if group.is_broker_assigned() {
            let members = group.members.iter().map(|(id, member)| MemberDescription {
                id: id.clone(),
                metadata: member.metadata.clone(),
                partitions: member.assigned().map(|(log, _)| log).collect(),
                finishing: member.finishing().map(|(log, _)| log).collect(),
                is_away: member.is_away,
            });
            return members.collect();
        }
        let logs = |TopicPartitions { topic, partitions }| {
            let topic = self.partitions.topic_named(&topic)?.def.id;
            Some(partitions.into_iter().map(move |partition| LogId { topic, partition }))
        };
        let members = group.classic.members.iter().map(|(id, member)| {
            let mut metadata = member.to_metadata();
            metadata.subscription.topics = group.classic.subscription(member);
            let assigned = group.classic.assignment(member).into_iter().filter_map(logs);
            let (id, partitions) = (id.clone(), assigned.flatten().collect());
            MemberDescription { id, metadata, partitions, finishing: Vec::new(), is_away: false }
        });
        members.collect()
    }

    /// The topics that a group reads or has bookmarks on, by name.
    pub fn topics_of(&self, group: &Group) -> Vec<Arc<Topic>> {
        let mut ids = self.topics_read_by(group);
        ids.extend(group.bookmarks.keys().map(|log| log.topic));
        let mut topics =
            Vec::from_iter(ids.into_iter().filter_map(|id| self.partitions.topic_by_id(id)));
        topics.sort_by(|a, b| a.def.name().cmp(b.def.name()));
        topics
    }

    pub fn topics_read_by(&self, group: &Group) -> BTreeSet<Uuid> {
        let targets = group.members.values().flat_map(|member| &member.target);
        let classic = group.classic.members.values();
        let subscribed = classic.flat_map(|member| group.classic.subscription(member));
        let subscribed = subscribed.filter_map(|name| self.partitions.topic_named(&name));
        targets.map(|log| log.topic).chain(subscribed.map(|topic| topic.def.id)).collect()
    }
}
