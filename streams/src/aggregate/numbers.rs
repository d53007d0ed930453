//! Sums, means and extremes. Each is exact, so its result does not depend on the order of the
//! numbers.

use serde::{Deserialize, Serialize};

use super::{Aggregate, Fold};

/// What an aggregate of numbers takes from a record: a number, or an `Option` of one.
pub trait Number {
    /// Converts the number to a float, which holds whole numbers exactly up to 2^53.
    fn value(self) -> Option<f64>;
}

impl<N: Number> Number for Option<N> {
    fn value(self) -> Option<f64> {
        self?.value()
    }
}

macro_rules! numbers {
    ($($kind:ty)+) => {$(
        impl Number for $kind {
            fn value(self) -> Option<f64> {
                Some(self as f64)
            }
        }
    )+};
}

numbers!(f32 f64 i8 i16 i32 i64 isize u8 u16 u32 u64 usize);

/// A sum without rounding, kept as floats that share no bit positions, from the smallest up. This
/// is the expansion of Shewchuk's "Adaptive Precision Floating-Point Arithmetic". A sum of ordinary
/// numbers needs one or two floats.
#[derive(Default, Serialize, Deserialize)]
struct Exact(Vec<f64>);

/// Returns the rounded sum, and the error of that rounding.
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

impl Exact {
    fn add(&mut self, mut carry: f64) {
        self.0.retain_mut(|part| {
            (carry, *part) = two_sum(carry, *part);
            *part != 0.0 && part.is_finite()
        });
        self.0.push(carry);
    }

    fn merge(&mut self, other: Exact) {
        other.0.into_iter().for_each(|part| self.add(part));
    }

    /// Returns the float that is nearest to the sum.
    fn round(&self) -> f64 {
        let (mut parts, mut sum) = (self.0.iter().rev(), 0.0);
        while let Some(&part) = parts.next() {
            let lost;
            (sum, lost) = two_sum(sum, part);
            if lost != 0.0 && lost.is_finite() {
                // If the rounding was a tie, the sign of the next smaller part breaks it.
                let leans_on = parts.next().is_some_and(|next| next.signum() == lost.signum());
                let other = sum + 2.0 * lost;
                return if leans_on && other - sum == 2.0 * lost { other } else { sum };
            }
        }
        sum
    }
}

/// The sum, rounded only once. It is 0 for no numbers.
pub fn sum<T, N: Number>(
    number: impl Fn(&T) -> N + Send + Sync + 'static,
) -> impl Aggregate<T, Output = f64> {
    Fold {
        name: "sum",
        start: Exact::default,
        add: move |sum: &mut Exact, it: &T| {
            number(it).value().into_iter().for_each(|it| sum.add(it))
        },
        merge: Exact::merge,
        finish: Exact::round,
    }
}

/// The mean.
pub fn mean<T, N: Number>(
    number: impl Fn(&T) -> N + Send + Sync + 'static,
) -> impl Aggregate<T, Output = Option<f64>> {
    Fold {
        name: "mean",
        start: <(u64, Exact)>::default,
        add: move |(count, sum): &mut (u64, Exact), record: &T| {
            if let Some(number) = number(record).value() {
                *count += 1;
                sum.add(number);
            }
        },
        merge: |(count, sum): &mut (u64, Exact), other: (u64, Exact)| {
            *count += other.0;
            sum.merge(other.1);
        },
        finish: |(count, sum): &(u64, Exact)| (*count > 0).then(|| sum.round() / *count as f64),
    }
}

/// The smallest number.
pub fn min<T, N: Number>(
    number: impl Fn(&T) -> N + Send + Sync + 'static,
) -> impl Aggregate<T, Output = Option<f64>> {
    extreme("min", f64::min, number)
}

/// The largest number.
pub fn max<T, N: Number>(
    number: impl Fn(&T) -> N + Send + Sync + 'static,
) -> impl Aggregate<T, Output = Option<f64>> {
    extreme("max", f64::max, number)
}

fn extreme<T, N: Number>(
    name: &'static str,
    pick: fn(f64, f64) -> f64,
    number: impl Fn(&T) -> N + Send + Sync + 'static,
) -> impl Aggregate<T, Output = Option<f64>> {
    let merge = move |best: &mut Option<f64>, other: Option<f64>| {
        *best = best.iter().copied().chain(other).reduce(pick);
    };
    Fold {
        name,
        start: || None,
        add: move |best: &mut Option<f64>, record: &T| merge(best, number(record).value()),
        merge,
        finish: |best: &Option<f64>| *best,
    }
}
