//! Aggregates: what a window, or a running aggregate, computes from its records.
//!
//! A tuple of aggregates is an aggregate, and so is a `Vec` of them. The aggregates that take a
//! number or a text from each record skip a record that gives `None`. Their closures need the type
//! of their argument written out.
//!
//! ```
//! # use tidelog_streams::aggregate::{Aggregate, count, max};
//! let both = (count(), max(|delay: &Option<f64>| *delay));
//! let mut state = both.start();
//! [Some(4.0), None, Some(11.0)].iter().for_each(|delay| both.add(&mut state, delay));
//! assert_eq!(both.finish(&state), (3, Some(11.0)));
//! ```

mod numbers;
mod sketches;
#[cfg(test)]
mod tests;

pub use numbers::{Number, max, mean, min, sum};
pub use sketches::{distinct, percentiles, top};

use crate::Data;

/// Folds records of type `T` into a state.
///
/// Records of different partitions arrive in any order. For a replay to give the same answer, the result
/// must not depend on the order of the calls to `add` and `merge`.
pub trait Aggregate<T>: Send + Sync + 'static {
    /// The state that is kept for each open window. It should not grow with the number of records.
    type State: Data;
    /// The result.
    type Output: 'static;

    /// A short name for what the aggregate computes. The name is stored with a job's state, and a
    /// job whose name differs from the stored one is refused.
    fn name(&self) -> String;

    /// Returns the state of a window without records.
    fn start(&self) -> Self::State;

    /// Adds a record.
    fn add(&self, state: &mut Self::State, record: &T);

    /// Adds the records of another state, when two sessions become one.
    fn merge(&self, state: &mut Self::State, other: Self::State);

    /// The result so far.
    fn finish(&self, state: &Self::State) -> Self::Output;
}

/// An aggregate that is made of four closures.
struct Fold<S, A, M, F> {
    name: &'static str,
    start: S,
    add: A,
    merge: M,
    finish: F,
}

impl<T, State, Output, S, A, M, F> Aggregate<T> for Fold<S, A, M, F>
where
    State: Data,
    Output: 'static,
    S: Fn() -> State + Send + Sync + 'static,
    A: Fn(&mut State, &T) + Send + Sync + 'static,
    M: Fn(&mut State, State) + Send + Sync + 'static,
    F: Fn(&State) -> Output + Send + Sync + 'static,
{
    type State = State;
    type Output = Output;

    fn name(&self) -> String {
        self.name.into()
    }

    fn start(&self) -> State {
        (self.start)()
    }

    #[inline]
    fn add(&self, state: &mut State, record: &T) {
        (self.add)(state, record);
    }

    fn merge(&self, state: &mut State, other: State) {
        (self.merge)(state, other);
    }

    fn finish(&self, state: &State) -> Output {
        (self.finish)(state)
    }
}

/// Counts the records.
pub fn count<T>() -> impl Aggregate<T, Output = u64> {
    Fold {
        name: "count",
        start: || 0,
        add: |count: &mut u64, _: &T| *count += 1,
        merge: |count: &mut u64, other| *count += other,
        finish: |count: &u64| *count,
    }
}

/// An aggregate of your own. Its state starts as `S::default()` and is also its result. `merge` is
/// called only for session windows.
pub fn fold<T, S: Data + Clone + Default>(
    add: impl Fn(&mut S, &T) + Send + Sync + 'static,
    merge: impl Fn(&mut S, S) + Send + Sync + 'static,
) -> impl Aggregate<T, Output = S> {
    Fold { name: "fold", start: S::default, add, merge, finish: S::clone }
}

fn list(names: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(names.into_iter().filter(|name| !name.is_empty())).join(", ")
}

impl<T, A: Aggregate<T>> Aggregate<T> for Vec<A> {
    type State = Vec<A::State>;
    type Output = Vec<A::Output>;

    fn name(&self) -> String {
        list(self.iter().map(A::name))
    }

    fn start(&self) -> Self::State {
        self.iter().map(A::start).collect()
    }

    #[inline]
    fn add(&self, states: &mut Self::State, record: &T) {
        self.iter().zip(states).for_each(|(it, state)| it.add(state, record));
    }

    fn merge(&self, states: &mut Self::State, others: Self::State) {
        self.iter().zip(states).zip(others).for_each(|((it, state), other)| it.merge(state, other));
    }

    fn finish(&self, states: &Self::State) -> Self::Output {
        self.iter().zip(states).map(|(it, state)| it.finish(state)).collect()
    }
}

macro_rules! tuple {
    ($($part:ident $at:tt)+) => {
        impl<T, $($part: Aggregate<T>),+> Aggregate<T> for ($($part,)+) {
            type State = ($($part::State,)+);
            type Output = ($($part::Output,)+);

            fn name(&self) -> String {
                list([$(self.$at.name()),+])
            }

            fn start(&self) -> Self::State {
                ($(self.$at.start(),)+)
            }

            #[inline]
            fn add(&self, state: &mut Self::State, record: &T) {
                $(self.$at.add(&mut state.$at, record);)+
            }

            fn merge(&self, state: &mut Self::State, other: Self::State) {
                $(self.$at.merge(&mut state.$at, other.$at);)+
            }

            fn finish(&self, state: &Self::State) -> Self::Output {
                ($(self.$at.finish(&state.$at),)+)
            }
        }
    };
}

tuple!(A 0 B 1);
tuple!(A 0 B 1 C 2);
tuple!(A 0 B 1 C 2 D 3);
tuple!(A 0 B 1 C 2 D 3 E 4);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5);
