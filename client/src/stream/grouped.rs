//! A stream with keys, and the steps that keep state for each key.

use std::marker::PhantomData;
use std::sync::Arc;

use super::aggregate::Aggregate;
use super::engine::{Graph, Link, Logic, Node, ShardOf, StepNode};
use super::step::{Counts, Join, Outlets, Running, Sessions, Sliding};
use super::time::{Span, millis};
use super::window::Shape;
use super::{Data, Stream, Window, Windowed, Within};

const MAX_STEP_NAME: usize = 64;

/// A stream whose elements have keys. It comes from [`Stream::group_by`].
///
/// Each of its methods adds a step to the job. A step's name is part of the names of its topics, so it is
/// unique in the job, and has only ASCII letters, digits, `-` and `_`.
#[derive(Debug)]
#[must_use]
pub struct Grouped<K, T>(Stream<(K, T)>);

/// What comes out of [`Grouped::window`].
#[derive(Debug)]
#[non_exhaustive]
#[must_use]
pub struct Windows<K, T, V> {
    /// Each window once, when it closes.
    pub closed: Stream<Windowed<K, V>>,
    /// Open windows, if the window has [`early_every`](Window::early_every). They may repeat.
    pub early: Stream<Windowed<K, V>>,
    /// The elements whose windows had all closed.
    pub late: Stream<T>,
}

/// What comes out of a join.
#[derive(Debug)]
#[non_exhaustive]
#[must_use]
pub struct Joined<Row, L, R> {
    /// A pair, with the later of its times, as soon as both have come. An element that is alone comes
    /// once the watermark has passed the last time that a partner could have.
    pub rows: Stream<Row>,
    /// The left elements that were behind their watermark.
    pub late_left: Stream<L>,
    /// The right elements that were behind their watermark.
    pub late_right: Stream<R>,
}

impl<T: Data> Stream<T> {
    /// Gives each element a key, for a window, an aggregate or a join. The elements of one key meet in
    /// one copy of the job, whatever their partitions and keys were. They travel whole, so `map`
    /// away what is not needed first.
    pub fn group_by<K: Data>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Grouped<K, T> {
        self.map(move |element| (key(&element), element)).group_by_key()
    }
}

impl<K: Data, T: Data> Stream<(K, T)> {
    /// Like [`Stream::group_by`], for pairs of a key and a value.
    pub fn group_by_key(self) -> Grouped<K, T> {
        Grouped(self)
    }
}

impl<K: Data, T: Data> Grouped<K, T> {
    /// Cuts each key's elements into windows, and aggregates each window.
    pub fn window<A: Aggregate<T>>(
        self,
        step: &str,
        window: Window,
        aggregate: A,
    ) -> Windows<K, T, A::Output> {
        let ((closed, to_closed), (early, to_early)) = (self.outlet(), self.outlet());
        let (late, to_late) = self.outlet();
        let (shape, feeders) = (window.shape, self.0.feeders.clone());
        let settings = vec![shape.to_string(), aggregate.name()];
        let early_every = window.early_every.map(millis);
        let outlets =
            Outlets { aggregate, closed: to_closed, early: to_early, early_every, late: to_late };

        let shared = Arc::clone(&self.0.graph);
        let graph = &mut *shared.lock();
        if let Some(mistake) = shape.mistake() {
            graph.refuse(mistake);
        }
        if !matches!(shape, Shape::Count { .. }) {
            require_watermarks(graph, step, &feeders);
        }
        let is_ordered = graph.unmarked(&feeders).is_none();
        let node = Draft { name: step, settings, feeders };
        let step = match shape {
            Shape::Sliding { size, every } => node.add(graph, Sliding { size, every, outlets }),
            Shape::Session { gap } => node.add(graph, Sessions { gap, outlets }),
            Shape::Count { records } => node.add(graph, Counts { records, is_ordered, outlets }),
        };
        self.feed(step, 0);
        Windows { closed, early, late }
    }

    /// Aggregates all of each key's elements, and gives the keys that have changed at each commit.
    /// [`to_table`](Stream::to_table) writes that as a changelog. A key is kept for ever.
    pub fn aggregate<A: Aggregate<T>>(self, step: &str, aggregate: A) -> Stream<(K, A::Output)> {
        let (stream, changes) = self.outlet();
        let settings = vec!["no windows".into(), aggregate.name()];
        let node = Draft { name: step, settings, feeders: self.0.feeders.clone() };
        let step =
            node.add(&mut self.0.graph.lock(), Running { aggregate, changes, input: PhantomData });
        self.feed(step, 0);
        stream
    }

    /// Pairs each element with every one of `right` that has its key and is near it in time.
    ///
    /// # Panics
    /// If the streams belong to different jobs. So do the other joins.
    pub fn join<R: Data>(
        self,
        step: &str,
        right: Grouped<K, R>,
        within: Within,
    ) -> Joined<(K, T, R), T, R> {
        let joined = self.any_join(step, right, within, ("inner", [false, false]));
        joined.reshape(|(key, left, right)| Some((key, left?, right?)))
    }

    /// Like [`Grouped::join`], but an element of this stream that has no partner comes out alone.
    pub fn left_join<R: Data>(
        self,
        step: &str,
        right: Grouped<K, R>,
        within: Within,
    ) -> Joined<(K, T, Option<R>), T, R> {
        let joined = self.any_join(step, right, within, ("left", [true, false]));
        joined.reshape(|(key, left, right)| Some((key, left?, right)))
    }

    /// Like [`Grouped::join`], but an element of either stream that has no partner comes out alone.
    pub fn outer_join<R: Data>(
        self,
        step: &str,
        right: Grouped<K, R>,
        within: Within,
    ) -> Joined<(K, Option<T>, Option<R>), T, R> {
        self.any_join(step, right, within, ("outer", [true, true]))
    }

    fn any_join<R: Data>(
        self,
        step: &str,
        right: Grouped<K, R>,
        within: Within,
        (kind, keeps): (&str, [bool; 2]),
    ) -> Joined<(K, Option<T>, Option<R>), T, R> {
        self.0.check_same_job(&right.0);
        let (rows, to_rows) = self.outlet();
        let ((late_left, to_left), (late_right, to_right)) = (self.outlet(), self.outlet());
        let first_right = self.0.feeders.len() as u32;
        let join = Join {
            within,
            first_right,
            keeps,
            rows: to_rows,
            late_left: to_left,
            late_right: to_right,
        };
        let (before, after) = (Span(within.before), Span(within.after));
        let settings = vec![format!("{kind} join from {before} before to {after} after")];
        let feeders = [&*self.0.feeders, &*right.0.feeders].concat();

        require_watermarks(&mut self.0.graph.lock(), step, &feeders);
        let step = Draft { name: step, settings, feeders }.add(&mut self.0.graph.lock(), join);
        self.feed(step, 0);
        right.feed(step, first_right);
        Joined { rows, late_left, late_right }
    }

    /// A stream that comes out of the step that is added next.
    fn outlet<U>(&self) -> (Stream<U>, Link<U>) {
        let step = Node::Step(self.0.graph.lock().steps.len());
        Stream::fed_by(&self.0.graph, vec![step])
    }

    /// Sends its elements to `step`, where its feeders are numbered from `first`.
    fn feed(self, step: usize, first: u32) {
        let Stream { link, feeders, .. } = self.0;
        link.attach(move |(key, value), outbox| {
            let feeder = feeders.iter().position(|node| *node == outbox.stamp.node);
            let feeder =
                first + feeder.expect("an element comes from one of its stream's feeders") as u32;
            outbox.shuffle((step, feeder), &key, &value)
        });
    }
}

impl<Row: 'static, L, R> Joined<Row, L, R> {
    fn reshape<U: 'static>(self, change: fn(Row) -> Option<U>) -> Joined<U, L, R> {
        let Joined { rows, late_left, late_right } = self;
        Joined { rows: rows.flat_map(change), late_left, late_right }
    }
}

/// A step that lacks its logic.
struct Draft<'a> {
    name: &'a str,
    settings: Vec<String>,
    feeders: Vec<Node>,
}

impl Draft<'_> {
    fn add(self, graph: &mut Graph, logic: impl Logic) -> usize {
        let Draft { name, settings, feeders } = self;
        if !is_step_name(name) {
            graph.refuse(format!(
                "{name:?} cannot name a step; use up to {MAX_STEP_NAME} ASCII letters, digits, '-' and '_'"
            ));
        } else if graph.steps.iter().any(|other| other.name == name) {
            graph.refuse(format!("two steps are named {name:?}; give each its own name"));
        }
        let logic = Arc::new(logic);
        let open = Box::new(move |marks| Box::new(ShardOf::new(Arc::clone(&logic), marks)) as _);
        graph.steps.push(StepNode { name: name.into(), settings, feeders, open });
        graph.steps.len() - 1
    }
}

fn is_step_name(name: &str) -> bool {
    (1..=MAX_STEP_NAME).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

fn require_watermarks(graph: &mut Graph, step: &str, feeders: &[Node]) {
    if let Some(topic) = graph.unmarked(feeders) {
        graph.refuse(format!(
            "step {step:?} goes by event time, so it needs to know how late the records of {topic:?} may \
             be; give that input `Time::event(lateness)`, or another `Time`"
        ));
    }
}
