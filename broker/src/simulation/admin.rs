//! An operator, who makes, alters, trims, compacts and deletes topics.

use std::collections::BTreeMap;

use tidelog_config::TopicSettings;
use tidelog_coordinator::catalog::{Alteration, NewTopic};
use tidelog_protocol::{ErrorKind, Offset, Position, Result};

use super::events::Event;
use super::model::Definition;
use super::plan::{pick, topic_settings};
use super::world::{Answer, TOPICS, World, note};
use crate::ReadFrom;

const MAX_PARTITIONS: u32 = 3;

impl World {
    pub fn create_topic(&mut self) {
        let name = pick(&mut self.rng, &TOPICS);
        if self.broker().topic_named(name).is_none() {
            self.create(name);
        }
    }

    pub fn create(&mut self, name: &'static str) {
        let (partitions, (pairs, settings)) =
            (self.rng.u32(1..MAX_PARTITIONS), self.any_settings());
        let new = NewTopic {
            name: name.into(),
            partitions: Some(partitions),
            replicas: None,
            settings: pairs,
        };
        let result = self.broker().create_topic(new).map(drop);
        let definition = Definition { alters: None, partitions, settings };
        self.change(name, Some(definition), result, Event::TopicsCreated);
    }

    pub fn alter_topic(&mut self) {
        let name = pick(&mut self.rng, &TOPICS);
        let Some(old) = self.broker().topic_named(name) else { return };
        let partitions = MAX_PARTITIONS.min(old.def.partitions() + self.rng.u32(..4) / 3);
        let (set, settings) = self.any_settings();
        let alteration =
            Alteration { partitions: Some(partitions), replicas: None, set, unset: Vec::new() };
        let result = self.broker().alter_topic(name, &alteration, false).map(drop);
        let definition = Definition { alters: Some(old.def.id), partitions, settings };
        self.change(name, Some(definition), result, Event::TopicsAltered);
    }

    pub fn delete_topic(&mut self) {
        let name = pick(&mut self.rng, &TOPICS);
        if self.broker().topic_named(name).is_some() {
            let result = self.broker().delete_topic(name);
            self.change(name, None, result, Event::TopicsDeleted);
        }
    }

    fn any_settings(&mut self) -> (BTreeMap<String, String>, TopicSettings) {
        let serial = self.next_serial();
        let pairs = topic_settings(&mut self.rng, serial);
        note!(self, "    {pairs:?}");
        let settings = TopicSettings::resolve(pairs.iter().map(|(key, value)| (&**key, &**value)));
        (pairs, settings.expect("they are valid"))
    }

    fn change(
        &mut self,
        name: &'static str,
        change: Option<Definition>,
        result: Result<()>,
        event: Event,
    ) {
        // An earlier change, whose outcome was unknown, may turn out to have come first.
        let overtaken =
            [ErrorKind::TopicExists, ErrorKind::TopicNotFound, ErrorKind::InvalidArgument];
        let expected = if self.has_disk_faults { &overtaken[..] } else { &[] };
        let answer = self.answer((event, name), result, expected);
        if answer.refusal().is_none() {
            self.model.catalog.add_uncertain_change(name, change);
        }
        self.observe();
        if let Answer::Done(()) = answer {
            self.model.catalog.confirm(name, change);
            self.events.count(event);
        }
    }

    pub fn trim(&mut self) {
        let Some(log) = self.any_log() else { return };
        let topic = self.topic_of(log).expect("it is in service");
        let end = self.partition_model(log).observed_end;
        let offset = self.rng.u64(end / 2..=end);
        let before = ReadFrom { position: Position::Offset(Offset(offset)), ..ReadFrom::default() };
        let result = self.broker().trim(&topic, &[log.partition], before, false);
        // No trim passes an open transaction.
        let too_far = result.as_ref().err().map(|error| error.kind());
        let too_far = too_far.filter(|kind| matches!(kind, ErrorKind::OffsetOutOfRange { .. }));
        let answer = self.answer(("trimming", log, offset), result, too_far.as_slice());
        if answer.refusal().is_none() {
            let is_done = answer.done().is_some();
            self.partition_model(log).trim(offset, is_done);
            self.events.add(Event::Trims, is_done);
        }
    }

    pub fn compact(&mut self) {
        let name = pick(&mut self.rng, &TOPICS);
        self.compact_topic(name);
    }

    /// Returns true if the topic was compacted.
    pub fn compact_topic(&mut self, name: &str) -> bool {
        let broker = self.broker();
        let Some(topic) = broker.topic_named(name).filter(|it| it.def.settings.compact) else {
            return false;
        };
        let totals = self.answer(("compacting", name), broker.compact(&topic), &[]).done();
        let dropped = totals.map(|[before, after]| before.records.saturating_sub(after.records));
        self.events.add(Event::RecordsCompactedOnRequest, dropped.unwrap_or(0));
        dropped.is_some()
    }
}
