//! The topics that should exist. A topic may change only in a way that was requested, and may never
//! change back.

use std::collections::{BTreeMap, BTreeSet};

use tidelog_config::TopicSettings;
use tidelog_coordinator::catalog::TopicDef;
use uuid::Uuid;

#[derive(Default)]
pub struct Catalog {
    served: BTreeMap<&'static str, (Uuid, Definition)>,
    /// The changes that may have been stored, and are not in service, oldest first. `None` deletes.
    uncertain: Vec<(&'static str, Option<Definition>)>,
    used_ids: BTreeSet<Uuid>,
}

/// A requested state of a topic. No two definitions have the same settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Definition {
    /// The id of the topic that is altered, or `None` if a topic is created.
    pub alters: Option<Uuid>,
    pub partitions: u32,
    pub settings: TopicSettings,
}

impl Definition {
    fn describes(&self, topic: &TopicDef) -> bool {
        (self.partitions, &self.settings) == (topic.partitions(), &topic.settings)
    }
}

impl Catalog {
    pub fn add_uncertain_change(&mut self, name: &'static str, change: Option<Definition>) {
        self.uncertain.push((name, change));
    }

    pub fn has_uncertain_change(&self, name: &str) -> bool {
        self.uncertain.iter().any(|(other, _)| *other == name)
    }

    /// Call this once any change that is not in service is known never to have been stored.
    pub fn clear_uncertain_changes(&mut self) {
        self.uncertain.clear();
    }

    /// Checks that an acknowledged `change` is in service.
    pub fn confirm(&mut self, name: &str, change: Option<Definition>) {
        let served = self.served.get(name).map(|(_, definition)| *definition);
        assert_eq!(served, change, "1: a change to topic {name:?} was acknowledged, but not made");
        self.clear_uncertain_changes();
    }

    /// Checks what the broker serves under `name`, and tells whether that is new.
    pub fn observe(&mut self, name: &'static str, topic: Option<&TopicDef>) -> bool {
        let is_unchanged = match (self.served.get(name), topic) {
            (Some((id, definition)), Some(topic)) => *id == topic.id && definition.describes(topic),
            (old, new) => old.is_none() && new.is_none(),
        };
        if is_unchanged {
            return false;
        }
        let explains = |(other, change): &(&str, Option<Definition>)| {
            *other == name
                && change
                    .zip(topic)
                    .map_or(change.is_none() && topic.is_none(), |(it, topic)| it.describes(topic))
        };
        let Some(index) = self.uncertain.iter().position(explains) else {
            panic!("1: topic {name:?} was {:?}, and is now {topic:?}", self.served.get(name));
        };
        let (_, change) = self.uncertain[index];
        self.uncertain.extract_if(..=index, |(other, _)| *other == name).for_each(drop);
        self.served.remove(name);
        if let Some((definition, topic)) = change.zip(topic) {
            let is_new = self.used_ids.insert(topic.id);
            let has_right_id = definition.alters.map_or(is_new, |id| id == topic.id);
            assert!(has_right_id, "2: topic {name:?} has the wrong id");
            self.served.insert(name, (topic.id, definition));
        }
        true
    }
}
