//! Makes up for the catalog's records that a repair could not save.

use std::collections::BTreeMap;

use tidelog_protocol::Result;

use super::Broker;
use tidelog_coordinator::catalog::{Alteration, NewTopic};
use tidelog_storage::log::LogId;

impl Broker {
    /// Pauses expiry on every topic, since any of them may have an earlier and shorter TTL again.
    pub fn pause_all_expiry(&self) -> Result<()> {
        self.topics().iter().try_for_each(|topic| self.pause_expiry(topic.def.name()))
    }

    pub fn pause_expiry(&self, topic: &str) -> Result<()> {
        let set = [("retention.paused".to_owned(), "true".to_owned())].into();
        self.alter_topic(topic, &Alteration { set, ..Alteration::default() }, false).map(drop)
    }

    /// Returns the names of the topics that it has made or grown.
    pub fn adopt(&self, logs: impl Iterator<Item = LogId>) -> Result<Vec<String>> {
        self.skip_producer_ids()?;
        let sizes: BTreeMap<_, _> = logs
            .filter(|log| !log.is_internal())
            .map(|log| (log.topic, log.partition + 1))
            .collect();
        let mut names = Vec::new();
        for (id, partitions) in sizes {
            let known = self.catalog.peek(|catalog| Ok(catalog.get(id).cloned()))?;
            let topic = match known {
                Some(def) if def.is_deleted() || def.partitions() >= partitions => continue,
                Some(def) => {
                    let grown = Alteration {
                        partitions: Some(partitions),
                        set: BTreeMap::new(),
                        unset: Vec::new(),
                    };
                    self.decide(|catalog, changes| {
                        catalog.alter(def.name(), &grown, &self.settings, changes)
                    })?
                }
                None => {
                    // Its settings are lost too, and these delete nothing.
                    let settings = [("retention.ms".to_owned(), "-1".to_owned())].into();
                    let new = NewTopic {
                        name: format!("recovered-{id}"),
                        partitions: Some(partitions),
                        settings,
                    };
                    self.decide(|catalog, changes| {
                        catalog.create(new, id, &self.settings, changes)
                    })?
                }
            };
            names.extend(topic.map(|topic| topic.def.name().to_owned()));
        }
        Ok(names)
    }
}
