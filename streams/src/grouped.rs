//! A stream with keys, and the steps that keep state for each key.

use std::marker::PhantomData;
use std::sync::Arc;

use crate::aggregate::Aggregate;
use crate::engine::{Downstream, Node, StepNode, Topology, shards_of};
use crate::step::{Counts, Join, Running, Sessions, Sliding, WindowOutputs};
use crate::time::{Span, millis};
use crate::window::Shape;
use crate::{Data, Stream, Window, Windowed, Within};

const MAX_STEP_NAME: usize = 64;

/// A stream whose elements have keys. It comes from [`Stream::group_by`].
///
/// Each method adds a step to the job. A step's name becomes part of its topics' names, so it must
/// be unique in the job, and have only ASCII letters, digits, `-` and `_`.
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
    /// The joined rows. A pair comes as soon as both elements have arrived, with the later of their
    /// times. An unmatched element comes once the watermark has passed the last time that a partner
    /// could have.
    pub rows: Stream<Row>,
    /// The left elements that were behind their watermark.
    pub late_left: Stream<L>,
    /// The right elements that were behind their watermark.
    pub late_right: Stream<R>,
}

impl<T: Data> Stream<T> {
    /// Gives each element a key, for a window, an aggregate or a join. All elements of one key are
    /// sent to one copy of the job, whichever partitions they came from. They are sent whole, so
    /// first `map` away what is not needed.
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
        let ((closed, to_closed), (early, to_early)) = (self.output_stream(), self.output_stream());
        let (late, to_late) = self.output_stream();
        let (shape, upstreams) = (window.shape, self.0.upstreams.clone());
        let settings = vec![shape.to_string(), aggregate.name()];
        let early_every = window.early_every.map(millis);
        let outputs =
            WindowOutputs { aggregate, closed: to_closed, early: to_early, late: to_late };

        let shared = Arc::clone(&self.0.topology);
        let topology = &mut *shared.lock();
        if let Some(mistake) = shape.mistake() {
            topology.refuse(mistake);
        }
        if !matches!(shape, Shape::Count { .. }) {
            require_watermarks(topology, step, &upstreams);
        }
        let is_ordered = topology.input_without_watermark(&upstreams).is_none();
        let open = match shape {
            Shape::Sliding { size, every } => {
                shards_of(Sliding { size, every, outputs }, early_every)
            }
            Shape::Session { gap } => shards_of(Sessions { gap, outputs }, early_every),
            Shape::Count { records } => {
                shards_of(Counts { records, is_ordered, outputs }, early_every)
            }
        };
        self.feed(add_step(topology, StepNode { name: step.into(), settings, upstreams, open }), 0);
        Windows { closed, early, late }
    }

    /// Aggregates all of each key's elements, and gives the keys that have changed at each commit.
    /// [`to_table`](Stream::to_table) writes that as a changelog. A key is kept for ever.
    pub fn aggregate<A: Aggregate<T>>(self, step: &str, aggregate: A) -> Stream<(K, A::Output)> {
        let (stream, changes) = self.output_stream();
        let settings = vec!["no windows".into(), aggregate.name()];
        // A running aggregate never closes. It emits early results instead, at every commit.
        let open = shards_of(Running { aggregate, changes, input: PhantomData }, Some(0));
        let node =
            StepNode { name: step.into(), settings, upstreams: self.0.upstreams.clone(), open };
        let step = add_step(&mut self.0.topology.lock(), node);
        self.feed(step, 0);
        stream
    }

    /// Pairs each element with every one of `right` that has its key and is near it in time.
    ///
    /// # Panics
    /// If the streams belong to different jobs. The other joins panic likewise.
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
        (kind, emits_unmatched): (&str, [bool; 2]),
    ) -> Joined<(K, Option<T>, Option<R>), T, R> {
        self.0.check_same_job(&right.0);
        let (rows, to_rows) = self.output_stream();
        let ((late_left, to_left), (late_right, to_right)) =
            (self.output_stream(), self.output_stream());
        let first_right = self.0.upstreams.len() as u32;
        let join = Join {
            within,
            first_right,
            emits_unmatched,
            rows: to_rows,
            late_left: to_left,
            late_right: to_right,
        };
        let (before, after) = (Span(within.before), Span(within.after));
        let settings = vec![format!("{kind} join from {before} before to {after} after")];
        let upstreams = [&*self.0.upstreams, &*right.0.upstreams].concat();

        require_watermarks(&mut self.0.topology.lock(), step, &upstreams);
        let node = StepNode { name: step.into(), settings, upstreams, open: shards_of(join, None) };
        let step = add_step(&mut self.0.topology.lock(), node);
        self.feed(step, 0);
        right.feed(step, first_right);
        Joined { rows, late_left, late_right }
    }

    /// Makes an output stream of the step that will be added next.
    fn output_stream<U>(&self) -> (Stream<U>, Downstream<U>) {
        let step = Node::Step(self.0.topology.lock().steps.len());
        Stream::with_upstreams(&self.0.topology, vec![step])
    }

    /// Sends the elements to `step`, where this stream's upstream nodes are numbered from `first`.
    fn feed(self, step: usize, first: u32) {
        let Stream { downstream, upstreams, .. } = self.0;
        downstream.attach(move |(key, value), out| {
            let upstream = upstreams.iter().position(|node| *node == out.current.node);
            let upstream =
                upstream.expect("an element comes from one of its stream's upstream nodes");
            out.shuffle((step, first + upstream as u32), &key, &value)
        });
    }
}

impl<Row: 'static, L, R> Joined<Row, L, R> {
    fn reshape<U: 'static>(self, change: fn(Row) -> Option<U>) -> Joined<U, L, R> {
        let Joined { rows, late_left, late_right } = self;
        Joined { rows: rows.flat_map(change), late_left, late_right }
    }
}

/// Adds a step to the topology, and returns its index.
fn add_step(topology: &mut Topology, step: StepNode) -> usize {
    let name = step.name.as_str();
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    if !(1..=MAX_STEP_NAME).contains(&name.len()) || !name.bytes().all(is_allowed) {
        topology.refuse(format!(
            "{name:?} cannot name a step; use up to {MAX_STEP_NAME} ASCII letters, digits, '-' and '_'"
        ));
    } else if topology.steps.iter().any(|other| other.name == name) {
        topology.refuse(format!("two steps are named {name:?}; give each its own name"));
    }
    topology.steps.push(step);
    topology.steps.len() - 1
}

fn require_watermarks(topology: &mut Topology, step: &str, upstreams: &[Node]) {
    if let Some(topic) = topology.input_without_watermark(upstreams) {
        topology.refuse(format!(
            "step {step:?} goes by event time, so it needs to know how late the records of {topic:?} may \
             be; give that input `Time::event(lateness)`, or another `Time`"
        ));
    }
}
