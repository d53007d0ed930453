//! The aggregates that the flags ask for. They are combined into one, and each gets a column.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidelog_client::stream::Message;
use tidelog_client::stream::aggregate::{self, Aggregate};

/// The largest float below which every whole number is exact.
const MAX_WHOLE: f64 = (1_u64 << 53) as f64;

/// What the aggregates need of one record. This is stored in a group's shuffle topic, so fields may
/// only be added to it.
#[derive(Serialize, Deserialize)]
pub struct Sample {
    #[serde(rename = "n", default, skip_serializing_if = "Vec::is_empty")]
    pub numbers: Vec<Option<f64>>,
    #[serde(rename = "t", default, skip_serializing_if = "Vec::is_empty")]
    pub texts: Vec<Option<String>>,
    /// The whole record, if late records are to be copied to a topic.
    #[serde(rename = "r", default, skip_serializing_if = "Option::is_none")]
    pub record: Option<Box<Message>>,
}

#[derive(Clone, clap::Args)]
pub struct Aggregates {
    /// Add up this field of the JSON value. Each such flag may be repeated
    #[arg(long, value_name = "FIELD")]
    sum: Vec<String>,
    /// Its smallest value
    #[arg(long, value_name = "FIELD")]
    min: Vec<String>,
    /// Its largest value
    #[arg(long, value_name = "FIELD")]
    max: Vec<String>,
    /// Its mean
    #[arg(long, value_name = "FIELD")]
    mean: Vec<String>,
    /// Its median, within 1%
    #[arg(long, value_name = "FIELD")]
    p50: Vec<String>,
    /// Its 99th percentile, within 1%
    #[arg(long, value_name = "FIELD")]
    p99: Vec<String>,
    /// About how many different values it has
    #[arg(long, value_name = "FIELD")]
    distinct: Vec<String>,
    /// Its most frequent values
    #[arg(long, value_name = "FIELD")]
    top: Vec<String>,
    /// How many of those to give, up to 128
    #[arg(long, value_name = "COUNT", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=128))]
    top_k: u16,
}

type Number = Option<f64>;
type Numbers = (Vec<f64>, Vec<Number>, Vec<Number>, Vec<Number>, Vec<[Number; 1]>);
/// The count, and the results of each kind if any are asked for.
pub type Results = (u64, Option<(Numbers, Vec<u64>, Vec<Vec<(String, u64)>>)>);

impl Aggregates {
    /// Drops repeats, so that `--sum a --sum a` is computed once.
    pub fn dedup(&mut self) {
        let Aggregates { sum, min, max, mean, p50, p99, distinct, top, .. } = self;
        for fields in [sum, min, max, mean, p50, p99, distinct, top] {
            let mut seen = BTreeSet::new();
            fields.retain(|field| seen.insert(field.clone()));
        }
    }

    /// Each aggregate's flag and field, in the order of the columns.
    pub fn flags(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let kinds = [
            ("sum", &self.sum),
            ("min", &self.min),
            ("max", &self.max),
            ("mean", &self.mean),
            ("p50", &self.p50),
            ("p99", &self.p99),
            ("distinct", &self.distinct),
            ("top", &self.top),
        ];
        kinds
            .into_iter()
            .flat_map(|(flag, fields)| fields.iter().map(move |field| (flag, &**field)))
    }

    /// The fields that are read as numbers, each once.
    pub fn numbers(&self) -> Vec<String> {
        sorted([&self.sum, &self.min, &self.max, &self.mean, &self.p50, &self.p99])
    }

    /// The fields that are read as text, each once.
    pub fn texts(&self) -> Vec<String> {
        sorted([&self.distinct, &self.top])
    }

    pub fn aggregate(&self) -> impl Aggregate<Sample, Output = Results> + use<> {
        let (numbers, texts, k) = (self.numbers(), self.texts(), self.top_k.into());
        let number = |field: &String| {
            let at = numbers.binary_search(field).expect("it is one of them");
            move |sample: &Sample| sample.numbers[at]
        };
        let text = |field: &String| {
            let at = texts.binary_search(field).expect("it is one of them");
            move |sample: &Sample| sample.texts[at].clone()
        };
        let ranks =
            self.p50.iter().map(|it| (50.0, it)).chain(self.p99.iter().map(|it| (99.0, it)));
        let of_numbers = (
            Vec::from_iter(self.sum.iter().map(number).map(aggregate::sum)),
            Vec::from_iter(self.min.iter().map(number).map(aggregate::min)),
            Vec::from_iter(self.max.iter().map(number).map(aggregate::max)),
            Vec::from_iter(self.mean.iter().map(number).map(aggregate::mean)),
            Vec::from_iter(ranks.map(|(rank, it)| aggregate::percentiles([rank], number(it)))),
        );
        let distinct = Vec::from_iter(self.distinct.iter().map(text).map(aggregate::distinct));
        let top = Vec::from_iter(self.top.iter().map(|it| aggregate::top(k, text(it))));
        (aggregate::count(), Boxed(self.flags().next().map(|_| (of_numbers, distinct, top))))
    }
}

/// An optional aggregate whose state is boxed. A job holds millions of windows in a hash table,
/// whose empty slots would otherwise be as large as the whole state.
struct Boxed<A>(Option<A>);

impl<A: Aggregate<Sample>> Aggregate<Sample> for Boxed<A> {
    type State = Option<Box<A::State>>;
    type Output = Option<A::Output>;

    fn name(&self) -> String {
        self.0.as_ref().map(A::name).unwrap_or_default()
    }

    fn start(&self) -> Self::State {
        self.0.as_ref().map(|it| Box::new(it.start()))
    }

    #[inline]
    fn add(&self, state: &mut Self::State, sample: &Sample) {
        if let (Some(it), Some(state)) = (&self.0, state) {
            it.add(state, sample);
        }
    }

    fn merge(&self, state: &mut Self::State, other: Self::State) {
        if let (Some(it), Some(state), Some(other)) = (&self.0, state, other) {
            it.merge(state, *other);
        }
    }

    fn finish(&self, state: &Self::State) -> Self::Output {
        Some(self.0.as_ref()?.finish(state.as_ref()?))
    }
}

/// The count, and then a value for each of [`Aggregates::flags`].
pub fn values((count, aggregates): Results) -> impl Iterator<Item = Value> {
    let ((sums, mins, maxes, means, ranks), distinct, top) = aggregates.unwrap_or_default();
    let numbers = sums.into_iter().map(Some).chain(mins).chain(maxes).chain(means);
    let numbers = numbers.chain(ranks.into_iter().flatten()).map(|number| match number {
        Some(whole) if whole.fract() == 0.0 && whole.abs() <= MAX_WHOLE => json!(whole as i64),
        number => json!(number),
    });
    let entry = |(value, count)| json!({"value": value, "count": count});
    let ranking = move |top: Vec<_>| Value::from_iter(top.into_iter().map(entry));
    let rest = distinct.into_iter().map(Value::from).chain(top.into_iter().map(ranking));
    [count.into()].into_iter().chain(numbers).chain(rest)
}

fn sorted<const N: usize>(lists: [&Vec<String>; N]) -> Vec<String> {
    BTreeSet::from_iter(lists.into_iter().flatten().cloned()).into_iter().collect()
}
