//! Estimates in bounded memory, from Apache DataSketches. Each sketch is stored in a format that
//! other implementations share, so an upgrade of the library cannot make a job's state unreadable.

use datasketches::ddsketch::{DdSketch, DdSketchBuilder, StoreKind};
use datasketches::frequencies::{ErrorType, FrequentItemsSketch};
use datasketches::hash::value::raw_bytes;
use datasketches::hll::{HllSketch, HllType, HllUnion};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_bytes::ByteBuf;

use super::{Aggregate, Fold, Number};

const HLL_BITS: u8 = 14;
/// Half of the promised error. The other half leaves room to round an estimate to a whole number.
const RELATIVE_ERROR: f64 = 0.005;
/// Every bucket is kept, since any may hold the answer. There are 230 for each order of magnitude.
const BUCKETS: StoreKind = StoreKind::Sparse;
/// Up to this many numbers are kept as they are, and give exact percentiles.
const FEW: usize = 128;
/// The slots of a top-k sketch, of which three quarters are used.
const MIN_SLOTS: usize = 1024;
const MAX_SLOTS: usize = 1 << 16;

/// Implements `serde` for a sketch through the sketch's own binary format.
macro_rules! stored {
    ($name:ident($sketch:ty), $write:expr, $read:expr) => {
        struct $name($sketch);

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                let bytes: Result<_, datasketches::error::Error> = $write(&self.0);
                to.serialize_bytes(&bytes.map_err(ser::Error::custom)?)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                $read(&ByteBuf::deserialize(from)?).map($name).map_err(de::Error::custom)
            }
        }
    };
}

stored!(Distinct(HllSketch), |it: &HllSketch| Ok(it.serialize()), HllSketch::deserialize);
stored!(Buckets(DdSketch), DdSketch::serialize_compat, |bytes: &[u8]| {
    DdSketch::deserialize_compat(bytes, BUCKETS)
});
stored!(
    Frequent(FrequentItemsSketch<String>),
    |it: &FrequentItemsSketch<String>| Ok(it.serialize()),
    FrequentItemsSketch::deserialize
);

/// Counts the distinct texts, by HyperLogLog in at most 16 KiB. The count is almost exact up to a
/// thousand, and beyond that has a standard error of 0.8%.
pub fn distinct<T, V: ToString>(
    text: impl Fn(&T) -> Option<V> + Send + Sync + 'static,
) -> impl Aggregate<T, Output = u64> {
    Fold {
        name: "distinct",
        start: || Distinct(HllSketch::new(HLL_BITS, HllType::Hll6).expect("the size is allowed")),
        add: move |seen: &mut Distinct, record: &T| {
            if let Some(text) = text(record) {
                seen.0.update(raw_bytes::from_string(text.to_string()));
            }
        },
        merge: |seen: &mut Distinct, other: Distinct| {
            let mut both = HllUnion::new(HLL_BITS).expect("the size is allowed");
            both.update(&seen.0);
            both.update(&other.0);
            seen.0 = both.to_sketch(HllType::Hll6);
        },
        // The sketch's default estimate would depend on the order of the records.
        finish: |seen: &Distinct| seen.0.composite_estimate().round() as u64,
    }
}

#[derive(Serialize, Deserialize)]
enum Spread {
    Few(Vec<f64>),
    /// The flag says whether every number was whole.
    Many(Box<Buckets>, bool),
}

impl Spread {
    fn add(&mut self, number: f64) {
        match self {
            _ if !number.is_finite() => {}
            Spread::Few(few) if few.len() < FEW => few.push(number),
            Spread::Few(few) => {
                let (few, sketch) =
                    (std::mem::take(few), DdSketchBuilder::new(RELATIVE_ERROR).store(BUCKETS));
                *self =
                    Spread::Many(Box::new(Buckets(sketch.build().expect("it is allowed"))), true);
                few.into_iter().chain([number]).for_each(|it| self.add(it));
            }
            Spread::Many(many, are_whole) => {
                many.0.update(number);
                *are_whole &= number.fract() == 0.0;
            }
        }
    }

    fn merge(&mut self, mut other: Spread) {
        if matches!(self, Spread::Few(_)) {
            std::mem::swap(self, &mut other);
        }
        match (self, other) {
            (this, Spread::Few(few)) => few.into_iter().for_each(|it| this.add(it)),
            (Spread::Many(this, are_whole), Spread::Many(other, are_others_whole)) => {
                this.0.merge(&other.0).expect("they have the same accuracy");
                *are_whole &= are_others_whole;
            }
            (Spread::Few(_), Spread::Many(..)) => unreachable!("they were swapped"),
        }
    }

    fn at(&self, percent: f64) -> Option<f64> {
        let index = |count: f64| ((percent * count / 100.0).ceil() - 1.0).max(0.0);
        match self {
            Spread::Few(few) if few.is_empty() => None,
            Spread::Few(few) => {
                let index = index(few.len() as f64) as usize;
                Some(*few.clone().select_nth_unstable_by(index, f64::total_cmp).1)
            }
            Spread::Many(many, are_whole) => {
                // The sketch takes the number at `rank * (count - 1)`, rounded down.
                let count = many.0.total_weight() as f64;
                let rank = ((index(count) + 0.5) / (count - 1.0)).min(1.0);
                many.0.quantile(rank).ok()?.map(|it| if *are_whole { it.round() } else { it })
            }
        }
    }
}

/// The numbers at these `percents`, such as `[50.0, 99.0]`. Each is the smallest number that at least so many
/// percent do not exceed. It is exact up to 128 numbers, and beyond that within 1% of the true one, by DDSketch. That
/// takes up to 8 KiB for each order of magnitude that the numbers reach, however many they are.
///
/// # Panics
/// If a percent is not from 0 to 100.
pub fn percentiles<T, N: Number, const COUNT: usize>(
    percents: [f64; COUNT],
    number: impl Fn(&T) -> N + Send + Sync + 'static,
) -> impl Aggregate<T, Output = [Option<f64>; COUNT]> {
    assert!(percents.iter().all(|it| (0.0..=100.0).contains(it)), "percents go from 0 to 100");
    Fold {
        name: "percentiles",
        start: || Spread::Few(Vec::new()),
        add: move |spread: &mut Spread, record: &T| {
            number(record).value().into_iter().for_each(|it| spread.add(it));
        },
        merge: Spread::merge,
        finish: move |spread: &Spread| percents.map(|percent| spread.at(percent)),
    }
}

/// The `k` most frequent texts with their counts, the most frequent first.
///
/// It keeps 768 texts, or six for each of `k` up to 49,152, and is exact until there are more. After that a
/// count can be too low by 0.35% of all records, and by how much depends on their order.
pub fn top<T, V: ToString>(
    k: usize,
    text: impl Fn(&T) -> Option<V> + Send + Sync + 'static,
) -> impl Aggregate<T, Output = Vec<(String, u64)>> {
    let slots = k.saturating_mul(8).clamp(MIN_SLOTS, MAX_SLOTS).next_power_of_two();
    Fold {
        name: "top",
        start: move || Frequent(FrequentItemsSketch::new(slots).expect("it is a power of two")),
        add: move |seen: &mut Frequent, record: &T| {
            text(record).into_iter().for_each(|text| seen.0.update(text.to_string()));
        },
        merge: |seen: &mut Frequent, other: Frequent| seen.0.merge(&other.0),
        finish: move |seen: &Frequent| {
            let rows = seen.0.frequent_items(ErrorType::NoFalseNegatives);
            let mut top =
                Vec::from_iter(rows.iter().map(|it| (it.item().clone(), it.lower_bound())));
            top.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
            top.truncate(k);
            top
        },
    }
}
