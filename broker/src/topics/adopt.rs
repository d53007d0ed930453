//! Making up for records of the catalog that a repair could not save.

use std::collections::BTreeMap;

use tidelog_coordinator::catalog::{Alteration, NewTopic};
use tidelog_protocol::Result;
use tidelog_storage::log::LogId;

use super::Topics;

impl Topics {
    pub async fn pause_expiry(&self, topic: &str) -> Result<()> {
        let set = [("retention.paused".to_owned(), "true".to_owned())].into();
        self.alter(topic, &Alteration { set, ..Alteration::default() }, false).await.map(drop)
    }

    /// Gives a topic to each of `logs` that the catalog does not know, and returns the names of the
    /// topics that it has made or grown for that.
    pub async fn adopt(&self, logs: impl Iterator<Item = LogId>) -> Result<Vec<String>> {
        self.producer_ids.skip_lost().await?;
        let of_topics = logs.filter(|log| !log.is_internal());
        let counts = BTreeMap::from_iter(of_topics.map(|log| (log.topic, log.partition + 1)));
        let (settings, mut names) = (&self.partitions.settings, Vec::new());
        for (id, count) in counts {
            let known = self.catalog.read(|catalog| Ok(catalog.get(id).cloned()));
            let (known, partitions) = (known.committed().await?, Some(count));
            if known.as_ref().is_some_and(|def| def.is_deleted() || def.partitions() >= count) {
                continue;
            }
            let topic = self.change(|catalog, changes| match known {
                Some(def) => {
                    let grown = Alteration { partitions, ..Alteration::default() };
                    catalog.alter(def.name(), &grown, settings, changes)
                }
                None => {
                    // The topic's settings are lost too, so it gets some that delete nothing.
                    let keep_all = [("retention.ms".to_owned(), "-1".to_owned())].into();
                    let name = format!("recovered-{id}");
                    let new = NewTopic { name, partitions, replicas: None, settings: keep_all };
                    catalog.create(new, id, settings, changes)
                }
            });
            names.extend(topic.await?.map(|topic| topic.def.name().to_owned()));
        }
        Ok(names)
    }
}
