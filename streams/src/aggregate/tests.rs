use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::codec;

/// Aggregates two parts, stores and restores each, and merges them.
fn of<T, A: Aggregate<T>>(aggregate: &A, records: &[T], cut: usize) -> A::Output {
    let [mut first, second] =
        <[_; 2]>::from(records.split_at(cut.min(records.len()))).map(|part| {
            let mut state = aggregate.start();
            part.iter().for_each(|record| aggregate.add(&mut state, record));
            codec::decode::<A::State>(&codec::encode(&state).unwrap()).unwrap()
        });
    aggregate.merge(&mut first, second);
    aggregate.finish(&first)
}

fn size<T, A: Aggregate<T>>(aggregate: &A, records: &[T]) -> usize {
    let mut state = aggregate.start();
    records.iter().for_each(|record| aggregate.add(&mut state, record));
    codec::encode(&state).unwrap().len()
}

#[test]
fn a_record_without_a_number_is_only_counted() {
    let it = |it: &Option<f64>| *it;
    let all = (count(), sum(it), min(it), max(it), mean(it), percentiles([50.0], it));
    let some = [Some(4.0), None, Some(-1.0), Some(9.0)];
    assert_eq!(of(&all, &some, 2), (4, 12.0, Some(-1.0), Some(9.0), Some(4.0), [Some(4.0)]));
    assert_eq!(of(&all, &[None], 0), (1, 0.0, None, None, None, [None]));
}

#[test]
fn a_sum_loses_nothing_on_the_way() {
    let sum = sum(|it: &f64| *it);
    assert_eq!(of(&sum, &[0.1; 10], 3), 1.0);
    assert_eq!(of(&sum, &[1e100, 1.0, -1e100], 1), 1.0);
    assert_eq!(of(&sum, &[2_f64.powi(53), 1.0, 1e-30], 1), 2_f64.powi(53) + 2.0);
    assert_eq!(of(&sum, &[1.0, f64::MAX, f64::MAX, 1.0], 4), f64::INFINITY);
}

proptest! {
    #[test]
    fn a_sum_is_the_float_nearest_to_the_true_one(parts in vec((-9..9_i128, 0..110), 0..40), cut in 0..40_usize) {
        let whole = Vec::from_iter(parts.iter().map(|(digit, shift)| digit << shift));
        prop_assert_eq!(of(&sum(|it: &i128| *it as f64), &whole, cut), whole.iter().sum::<i128>() as f64);
    }
}

/// Checks that neither the order nor a merge changes the result, and gives it.
fn in_any_order<A: Aggregate<u32, Output: PartialEq + std::fmt::Debug>>(
    aggregate: &A,
    records: &[u32],
) -> A::Output {
    let (expected, mut records) = (of(aggregate, records, 0), records.to_vec());
    for cut in [3, records.len() / 2, records.len().saturating_sub(3)] {
        fastrand::Rng::with_seed(cut as u64).shuffle(&mut records);
        assert_eq!(of(aggregate, &records, cut), expected);
    }
    expected
}

#[test]
fn distinct_counts_are_near_in_bounded_memory() {
    let distinct = distinct(|it: &u32| Some(*it));
    for (count, error) in [(0, 0), (7, 0), (1000, 1), (3000, 60), (50_000, 1250)] {
        let records = Vec::from_iter((0..count).chain(0..count / 2));
        assert!(in_any_order(&distinct, &records).abs_diff(count.into()) <= error, "{count}");
        assert!(size(&distinct, &records) < 16 << 10);
    }
}

#[test]
fn percentiles_are_exact_for_few_and_near_for_many() {
    let percentiles = percentiles([0.0, 50.0, 99.0, 100.0], |it: &u32| f64::from(*it) - 20.0);
    let few = Vec::from_iter(0..101);
    assert_eq!(in_any_order(&percentiles, &few), [-20.0, 30.0, 79.0, 80.0].map(Some));
    assert_eq!(in_any_order(&percentiles, &[30, 40]), [10.0, 10.0, 20.0, 20.0].map(Some));
    let small_and_whole = Vec::from_iter((0..1000).map(|it| it % 100));
    assert_eq!(in_any_order(&percentiles, &small_and_whole), [-20.0, 29.0, 78.0, 79.0].map(Some));
    for last in [200, 50_000] {
        let many = Vec::from_iter(0..=last);
        for (found, rank) in
            in_any_order(&percentiles, &many).into_iter().zip([0.0, 0.5, 0.99, 1.0])
        {
            let truth = rank * f64::from(last) - 20.0;
            assert!((found.unwrap() - truth).abs() <= 0.01 * truth.abs(), "{found:?} for {truth}");
        }
        assert!(size(&percentiles, &many) < 4 << 10);
    }
}

#[test]
fn an_outlier_does_not_move_the_median() {
    let numbers = Vec::from_iter((1..=199).map(f64::from).chain([f64::MAX, 1e-300]));
    let [median] = of(&percentiles([50.0], |it: &f64| *it), &numbers, 150);
    assert!((median.unwrap() - 100.0).abs() <= 1.0, "{median:?}");
}

#[test]
fn the_most_frequent_stand_out_from_a_long_tail() {
    let top = top(2, |it: &u32| Some(*it));
    assert_eq!(in_any_order(&top, &[5, 7, 7, 6, 9, 7, 9, 5]), [("7".into(), 3), ("5".into(), 2)]);
    let records = Vec::from_iter(
        (0..50_000).map(|it| [1, 1, 2].get(it as usize % 10).copied().unwrap_or(it)),
    );
    let found = of(&top, &records, 20_000);
    assert_eq!([&found[0].0, &found[1].0], ["1", "2"]);
    assert!((10_000 - 175..=10_000).contains(&found[0].1), "{found:?}");
    assert!(size(&top, &records) < 16 << 10);
}
