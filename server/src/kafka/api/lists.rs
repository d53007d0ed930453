//! Helpers for the arrays in requests and responses.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;

use kafka_protocol::ResponseError as Code;
use tidelog_storage::log::LogId;
use uuid::Uuid;

use crate::kafka::error::{Refusal, refuse};

/// The first item with each key, so that a short request cannot ask for one long answer many times.
pub fn distinct<T, K: Hash + Eq>(items: Vec<T>, key: impl Fn(&T) -> K) -> impl Iterator<Item = T> {
    let mut seen = HashSet::new();
    items.into_iter().filter(move |item| seen.insert(key(item)))
}

/// Like [`distinct`], for changes. Each comes with a refusal if the request names it more than once.
pub fn once_each<T, K: Hash + Eq>(
    items: Vec<T>,
    key: impl Fn(&T) -> K,
) -> impl Iterator<Item = (T, Result<(), Refusal>)> {
    let mut counts = HashMap::<K, usize>::new();
    items.iter().for_each(|item| *counts.entry(key(item)).or_default() += 1);
    items.into_iter().filter_map(move |item| match counts.remove(&key(&item))? {
        1 => Some((item, Ok(()))),
        _ => Some((item, refuse(Code::InvalidRequest, "the request names it twice"))),
    })
}

/// Partitions, gathered by topic.
pub fn by_topic(logs: impl Iterator<Item = LogId>) -> impl Iterator<Item = (Uuid, Vec<i32>)> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    logs.for_each(|log| topics.entry(log.topic).or_default().push(log.partition as i32));
    topics.into_iter()
}
