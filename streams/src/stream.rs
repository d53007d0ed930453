//! A typed stream, and its stateless operations.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;

use crate::engine::{Collector, Downstream, InputNode, Node, Topology};
use crate::{Error, ErrorKind, Failure, Message, Result, TableView, Timestamp};

/// Collects a job's topology while the job is being described.
#[derive(Default)]
pub struct TopologyBuilder(Arc<Mutex<Topology>>);

impl TopologyBuilder {
    /// Adds an input. Returns its stream, and the function to pass its decoded values to.
    pub fn add_input<T>(&self, input: InputNode) -> (Stream<T>, Downstream<T>) {
        let mut topology = self.0.lock();
        let topic = &input.topic;
        if topology.inputs.iter().any(|other| other.topic == *topic) {
            topology.refuse(format!("the job reads {topic:?} twice; read it once, and `fork`"));
        }
        topology.inputs.push(input);
        Stream::with_upstreams(&self.0, vec![Node::Input(topology.inputs.len() - 1)])
    }

    /// Adds a topic that the job writes to, and returns its index.
    pub fn add_output(&self, topic: String) -> usize {
        self.0.lock().add_output(topic, false)
    }

    /// Returns the topology, or the first mistake that was made in describing it.
    pub fn build(self) -> Result<Arc<Topology>> {
        let mut topology = std::mem::take(&mut *self.0.lock());
        if topology.inputs.is_empty() {
            topology.refuse("the job has nothing to read; give it an input");
        }
        match topology.mistake.take() {
            Some(mistake) => Err(ErrorKind::InvalidArgument.because(mistake)),
            None => Ok(Arc::new(topology)),
        }
    }
}

/// The elements that flow at one point of a job. Each element has a time, which it passes on to
/// whatever is made from it.
///
/// The methods only describe the job. The functions given to them may see an element again after a
/// failure, so they should keep no state of their own. A stream that is not used is discarded.
#[must_use = "a stream that goes nowhere is discarded"]
pub struct Stream<T> {
    pub(super) topology: Arc<Mutex<Topology>>,
    pub(super) downstream: Downstream<T>,
    /// The inputs and steps that the elements come from, and whose watermarks apply to them.
    pub(super) upstreams: Vec<Node>,
}

impl<T: 'static> Stream<T> {
    /// Changes each element.
    pub fn map<U: 'static>(self, change: impl Fn(T) -> U + Send + Sync + 'static) -> Stream<U> {
        self.then(move |element, next, out| next.pass(change(element), out))
    }

    /// Changes each element, or stops the job with [`JobFailed`](ErrorKind::JobFailed).
    pub fn try_map<U: 'static>(
        self,
        change: impl Fn(T) -> Result<U, Failure> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.then(move |element, next, out| next.pass(change(element).map_err(failed)?, out))
    }

    /// Pairs each element with its time.
    pub fn timed(self) -> Stream<(Timestamp, T)> {
        self.then(|element, next, out| next.pass((Timestamp(out.current.time), element), out))
    }

    /// Keeps the elements for which `picks` returns true.
    pub fn filter(self, picks: impl Fn(&T) -> bool + Send + Sync + 'static) -> Stream<T> {
        self.flat_map(move |element| picks(&element).then_some(element))
    }

    /// Turns each element into any number of elements. Return an `Option` for none or one.
    pub fn flat_map<I: IntoIterator<Item: 'static>>(
        self,
        change: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        self.then(move |element, next, out| {
            change(element).into_iter().try_for_each(|it| next.pass(it, out))
        })
    }

    /// Splits the stream into the elements for which `picks` returns true, and the rest.
    pub fn branch(
        self,
        picks: impl Fn(&T) -> bool + Send + Sync + 'static,
    ) -> (Stream<T>, Stream<T>) {
        let (rest, downstream) = self.successor();
        let picked = self.then(move |element, next, out| {
            if picks(&element) { next.pass(element, out) } else { downstream.pass(element, out) }
        });
        (picked, rest)
    }

    /// Gives every element to two streams.
    pub fn fork(self) -> (Stream<T>, Stream<T>)
    where
        T: Clone,
    {
        let (second, downstream) = self.successor();
        let first = self.then(move |element: T, next, out| {
            next.pass(element.clone(), out)?;
            downstream.pass(element, out)
        });
        (first, second)
    }

    /// The elements of both streams, in no fixed order.
    pub fn merge(self, other: Stream<T>) -> Stream<T> {
        self.check_same_job(&other);
        let mut both = self.map(|element| element);
        let added = other.upstreams.into_iter().filter(|node| !both.upstreams.contains(node));
        both.upstreams.extend(Vec::from_iter(added));
        let downstream = both.downstream.clone();
        other.downstream.attach(move |element, out| downstream.pass(element, out));
        both
    }

    /// Pairs each element with the current value of its `key` in a table, if there is one.
    pub fn join_table<K: AsRef<[u8]>, V: Send + Sync + 'static>(
        self,
        table: &TableView<V>,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Stream<(T, Option<Arc<V>>)> {
        let table = table.clone();
        self.then(move |element, next, out| {
            let value = table.get(key(&element))?;
            next.pass((element, value), out)
        })
    }

    /// Calls `apply` for each element with every current row of a small table, such as one of
    /// rules.
    pub fn cross_table<U: 'static, V: Send + Sync + 'static>(
        self,
        table: &TableView<V>,
        apply: impl Fn(&T, &[u8], &V) -> Option<U> + Send + Sync + 'static,
    ) -> Stream<U> {
        let table = table.clone();
        self.then(move |element, next, out| {
            let mut results = Vec::new();
            table.for_each(|key, value| results.extend(apply(&element, key, value)))?;
            results.into_iter().try_for_each(|it| next.pass(it, out))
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
        self.downstream.attach(move |element, _| handle.lock()(element).map_err(failed));
    }

    fn write(
        self,
        topic: String,
        is_table: bool,
        encode: impl Fn(T) -> Result<Message, Failure> + Send + Sync + 'static,
    ) {
        let output = self.topology.lock().add_output(topic, is_table);
        self.downstream.attach(move |element, out| {
            encode(element).map(|message| out.write(output, message)).map_err(failed)
        });
    }

    fn then<U: 'static>(
        self,
        take: impl Fn(T, &Downstream<U>, &mut Collector) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<U> {
        let (next, downstream) = self.successor();
        self.downstream.attach(move |element, out| take(element, &downstream, out));
        next
    }

    fn successor<U>(&self) -> (Stream<U>, Downstream<U>) {
        Stream::with_upstreams(&self.topology, self.upstreams.clone())
    }

    pub(super) fn check_same_job<U>(&self, other: &Stream<U>) {
        assert!(
            Arc::ptr_eq(&self.topology, &other.topology),
            "the streams belong to different jobs"
        );
    }
}

impl<T> Stream<T> {
    /// Returns a new stream, and the handle through which elements are passed into it.
    pub(super) fn with_upstreams(
        topology: &Arc<Mutex<Topology>>,
        upstreams: Vec<Node>,
    ) -> (Stream<T>, Downstream<T>) {
        let downstream = Downstream::new();
        (
            Stream { topology: Arc::clone(topology), downstream: downstream.clone(), upstreams },
            downstream,
        )
    }
}

impl<K: Into<Vec<u8>> + 'static, V: Serialize + 'static> Stream<(K, V)> {
    /// Writes each key's value as JSON to a compacted topic, which is created if it does not exist.
    /// A value that is `null` deletes its key. Read the topic with a `Table` or with `Client::get`.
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
        f.debug_struct("Stream").field("upstreams", &self.upstreams).finish_non_exhaustive()
    }
}
