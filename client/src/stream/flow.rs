//! A typed stream, and all that can be done with it without state.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;

use super::engine::{Graph, Link, Node, Outbox};
use super::{Failure, Message, Table};
use crate::{Error, ErrorKind, Result, Timestamp};

/// The elements that flow at one point of a [`Job`](super::Job). Each has a time, which it passes on to
/// whatever is made from it.
///
/// Its methods only describe the job. Their functions may see an element again after a failure, so they
/// keep no state of their own. A stream that is not used is discarded.
#[must_use = "a stream that goes nowhere is discarded"]
pub struct Stream<T> {
    pub(super) graph: Arc<Mutex<Graph>>,
    pub(super) link: Link<T>,
    /// Where its elements come from, and so whose watermarks it has.
    pub(super) feeders: Vec<Node>,
}

impl<T: 'static> Stream<T> {
    /// Changes each element.
    pub fn map<U: 'static>(self, change: impl Fn(T) -> U + Send + Sync + 'static) -> Stream<U> {
        self.then(move |element, next, outbox| next.pass(change(element), outbox))
    }

    /// Changes each element, or stops the job with [`JobFailed`](ErrorKind::JobFailed).
    pub fn try_map<U: 'static>(
        self,
        change: impl Fn(T) -> Result<U, Failure> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.then(move |element, next, outbox| next.pass(change(element).map_err(failed)?, outbox))
    }

    /// Pairs each element with its time.
    pub fn timed(self) -> Stream<(Timestamp, T)> {
        self.then(|element, next, outbox| {
            next.pass((Timestamp(outbox.stamp.time), element), outbox)
        })
    }

    /// Keeps the elements that `picks` is true of.
    pub fn filter(self, picks: impl Fn(&T) -> bool + Send + Sync + 'static) -> Stream<T> {
        self.flat_map(move |element| picks(&element).then_some(element))
    }

    /// Makes any number of elements of each. An `Option` does for none or one.
    pub fn flat_map<I: IntoIterator<Item: 'static>>(
        self,
        change: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        self.then(move |element, next, outbox| {
            change(element).into_iter().try_for_each(|it| next.pass(it, outbox))
        })
    }

    /// Splits it into the elements that `picks` is true of, and the rest.
    pub fn branch(
        self,
        picks: impl Fn(&T) -> bool + Send + Sync + 'static,
    ) -> (Stream<T>, Stream<T>) {
        let (rest, link) = self.successor();
        let picked = self.then(move |element, next, outbox| {
            if picks(&element) { next.pass(element, outbox) } else { link.pass(element, outbox) }
        });
        (picked, rest)
    }

    /// Gives every element to two streams.
    pub fn fork(self) -> (Stream<T>, Stream<T>)
    where
        T: Clone,
    {
        let (second, link) = self.successor();
        let first = self.then(move |element: T, next, outbox| {
            next.pass(element.clone(), outbox)?;
            link.pass(element, outbox)
        });
        (first, second)
    }

    /// The elements of both streams, in no fixed order.
    pub fn merge(self, other: Stream<T>) -> Stream<T> {
        self.check_same_job(&other);
        let mut both = self.map(|element| element);
        let added = other.feeders.into_iter().filter(|node| !both.feeders.contains(node));
        both.feeders.extend(Vec::from_iter(added));
        let link = both.link.clone();
        other.link.attach(move |element, outbox| link.pass(element, outbox));
        both
    }

    /// Pairs each element with the value that its `key` has in a table just then, if it has one.
    pub fn join_table<K: AsRef<[u8]>, V: Send + Sync + 'static>(
        self,
        table: &Table<V>,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Stream<(T, Option<Arc<V>>)> {
        let table = table.clone();
        self.then(move |element, next, outbox| {
            let value = table.get(key(&element))?;
            next.pass((element, value), outbox)
        })
    }

    /// Tries each element against every entry of a small table, such as one of rules, as it is just then.
    pub fn cross_table<U: 'static, V: Send + Sync + 'static>(
        self,
        table: &Table<V>,
        apply: impl Fn(&T, &[u8], &V) -> Option<U> + Send + Sync + 'static,
    ) -> Stream<U> {
        let table = table.clone();
        self.then(move |element, next, outbox| {
            let mut results = Vec::new();
            table.for_each(|key, value| results.extend(apply(&element, key, value)))?;
            results.into_iter().try_for_each(|it| next.pass(it, outbox))
        })
    }

    /// Writes what `encode` makes of each element to a topic, which must exist.
    pub fn to(
        self,
        topic: impl Into<String>,
        encode: impl Fn(T) -> Result<Message, Failure> + Send + Sync + 'static,
    ) {
        self.write(topic.into(), false, encode);
    }

    /// Writes each element to a topic as JSON, with no key.
    pub fn to_json(self, topic: impl Into<String>)
    where
        T: Serialize,
    {
        self.to(topic, |element| Message::json(&element));
    }

    /// Hands each element to `handle`, whose failure stops the job. It is called before the commit, so
    /// after a failure it may see an element again.
    pub fn for_each(self, handle: impl FnMut(T) -> Result<(), Failure> + Send + 'static) {
        let handle = Mutex::new(handle);
        self.link.attach(move |element, _| handle.lock()(element).map_err(failed));
    }

    fn write(
        self,
        topic: String,
        is_table: bool,
        encode: impl Fn(T) -> Result<Message, Failure> + Send + Sync + 'static,
    ) {
        let output = self.graph.lock().add_output(topic, is_table);
        self.link.attach(move |element, outbox| {
            encode(element).map(|message| outbox.write(output, message)).map_err(failed)
        });
    }

    fn then<U: 'static>(
        self,
        take: impl Fn(T, &Link<U>, &mut Outbox) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<U> {
        let (next, link) = self.successor();
        self.link.attach(move |element, outbox| take(element, &link, outbox));
        next
    }

    fn successor<U>(&self) -> (Stream<U>, Link<U>) {
        Stream::fed_by(&self.graph, self.feeders.clone())
    }

    pub(super) fn check_same_job<U>(&self, other: &Stream<U>) {
        assert!(Arc::ptr_eq(&self.graph, &other.graph), "the streams belong to different jobs");
    }
}

impl<T> Stream<T> {
    /// A stream, and the link that feeds it.
    pub(super) fn fed_by(graph: &Arc<Mutex<Graph>>, feeders: Vec<Node>) -> (Stream<T>, Link<T>) {
        let link = Link::new();
        (Stream { graph: Arc::clone(graph), link: link.clone(), feeders }, link)
    }
}

impl<K: Into<Vec<u8>> + 'static, V: Serialize + 'static> Stream<(K, V)> {
    /// Writes each key's value as JSON to a compacted topic, which is made if there is none. A value that
    /// is `null` deletes its key. A [`Table`] or [`Client::get`](crate::Client::get) reads it.
    pub fn to_table(self, topic: impl Into<String>) {
        self.write(topic.into(), true, |(key, value)| {
            let mut message = Message::json(&value)?.key(key);
            message.value.take_if(|json| json == b"null");
            Ok(message)
        });
    }
}

fn failed(why: Failure) -> Error {
    ErrorKind::JobFailed.because(why.to_string())
}

impl<T> fmt::Debug for Stream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("feeders", &self.feeders).finish_non_exhaustive()
    }
}
