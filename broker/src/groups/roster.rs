//! A group's members in one form, whichever protocol they speak.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Groups;
use crate::partitions::Topic;
use tidelog_coordinator::group::{Group, Profile, Subscription};
use tidelog_storage::log::LogId;

pub struct Listed {
    pub id: String,
    pub profile: Profile,
    pub partitions: Vec<LogId>,
    /// The revoked partitions that it has not given up yet.
    pub finishing: Vec<LogId>,
    pub away: bool,
}

impl Groups {
    /// The members, by id.
    pub fn roster(&self, group: &Group) -> Vec<Listed> {
        let native = group.members.iter().map(|(id, member)| Listed {
            id: id.clone(),
            profile: member.profile.clone(),
            partitions: member.assigned().map(|(log, _)| log).collect(),
            finishing: member.finishing().map(|(log, _)| log).collect(),
            away: member.away,
        });
        let logs = |(name, partitions): (String, Vec<u32>)| {
            let topic = self.partitions.topic_named(&name)?.def.id;
            Some(partitions.into_iter().map(move |partition| LogId { topic, partition }))
        };
        let classic = group.classic.members.iter().map(|(id, peer)| {
            let topics = group.classic.subscription(peer);
            Listed {
                id: id.clone(),
                profile: Profile {
                    subscription: Subscription { topics, ..Subscription::default() },
                    ..peer.profile()
                },
                partitions: group
                    .classic
                    .assignment(peer)
                    .into_iter()
                    .filter_map(logs)
                    .flatten()
                    .collect(),
                finishing: Vec::new(),
                away: false,
            }
        });
        native.chain(classic).collect()
    }

    /// The topics that a group reads or has bookmarks on, by name.
    pub fn topics_of(&self, group: &Group) -> Vec<Arc<Topic>> {
        let mut ids: BTreeSet<_> = group.bookmarks.keys().map(|log| log.topic).collect();
        ids.extend(self.topics_read_by(group));
        let mut topics: Vec<_> =
            ids.into_iter().filter_map(|id| self.partitions.topic_by_id(id)).collect();
        topics.sort_by(|a, b| a.def.name().cmp(b.def.name()));
        topics
    }

    pub fn topics_read_by(&self, group: &Group) -> BTreeSet<uuid::Uuid> {
        let native = group.members.values().flat_map(|member| &member.target).map(|log| log.topic);
        let names =
            group.classic.members.values().flat_map(|peer| group.classic.subscription(peer));
        native
            .chain(names.filter_map(|name| Some(self.partitions.topic_named(&name)?.def.id)))
            .collect()
    }
}
