//! Which topics there should be. One may change only into something that was asked for, and never
//! back.

use std::collections::{BTreeMap, BTreeSet};

use tidelog_config::TopicSettings;
use uuid::Uuid;

use tidelog_coordinator::catalog::TopicDef;

#[derive(Default)]
pub struct Catalog {
    served: BTreeMap<&'static str, (Uuid, Definition)>,
    /// The changes that may have been stored, and are not in service, oldest first. `None` deletes.
    doubtful: Vec<(&'static str, Option<Definition>)>,
    used_ids: BTreeSet<Uuid>,
}

/// No two have the same settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Definition {
    /// The topic that it alters, unless it makes one.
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
    pub fn doubt(&mut self, name: &'static str, change: Option<Definition>) {
        self.doubtful.push((name, change));
    }

    pub fn is_in_doubt(&self, name: &str) -> bool {
        self.doubtful.iter().any(|(other, _)| *other == name)
    }

    /// Whatever is not in service by now was never stored.
    pub fn dismiss_doubts(&mut self) {
        self.doubtful.clear();
    }

    /// Checks that an acknowledged `change` is in service.
    pub fn confirm(&mut self, name: &str, change: Option<Definition>) {
        let served = self.served.get(name).map(|(_, definition)| *definition);
        assert_eq!(served, change, "1: a change to topic {name:?} was acknowledged, but not made");
        self.dismiss_doubts();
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
        let Some(index) = self.doubtful.iter().position(explains) else {
            panic!("1: topic {name:?} was {:?}, and is now {topic:?}", self.served.get(name));
        };
        let (_, change) = self.doubtful[index];
        self.doubtful.extract_if(..=index, |(other, _)| *other == name).for_each(drop);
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
