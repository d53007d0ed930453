//! Random histories, checked against the model. `PROPTEST_CASES` sets how many.

use std::io::ErrorKind;

use proptest::prelude::*;
use proptest::{collection, option, sample};

use super::world::{Op, World};
use super::*;
use crate::disk::sim::Fault;

fn settings() -> impl Strategy<Value = TopicSettings> {
    let segment_bytes = sample::select(vec![600, 4 << 10, 100 << 10]);
    let ttl = option::weighted(0.4, (5..60u32).prop_map(|seconds| seconds * SECOND));
    let cap = option::weighted(0.2, 500..20_000u64);
    let compaction = (prop::bool::weighted(0.7), 0..8u32, sample::select(vec![0.0, 0.5]));
    (segment_bytes, ttl, cap, compaction).prop_map(
        |(segment_bytes, ttl, max_bytes, (compact, grace, min_dirty_ratio))| {
            with!(
                TopicSettings::default(),
                segment_bytes = segment_bytes,
                ttl = ttl,
                max_bytes = max_bytes,
                compact = compact,
                tombstone_grace = grace * SECOND,
                min_dirty_ratio = min_dirty_ratio
            )
        },
    )
}

fn op() -> impl Strategy<Value = Op> {
    let len = prop_oneof![1 => Just(0), 8 => 1..60usize, 1 => 5_000..12_000usize];
    let record = (option::weighted(0.9, 0..6u8), option::weighted(0.75, len), 0..100i64);
    let compression = sample::select(vec![Compression::None, Compression::Lz4]);
    let memory = || sample::select(vec![0, 100, AMPLE_MEMORY]);
    let faults = [ErrorKind::Other, ErrorKind::StorageFull].map(Fault::Fail);
    let fault = sample::select(vec![faults[0], faults[1], Fault::Halt]);
    prop_oneof![
        24 => (collection::vec(record, 1..5), compression).prop_map(|(r, c)| Op::Append(r, c)),
        6 => Just(Op::Seal),
        2 => Just(Op::SaveIndexes),
        10 => Just(Op::SyncStep),
        5 => Just(Op::Sync),
        10 => Just(Op::CheckpointStep),
        2 => Just(Op::Checkpoint),
        12 => memory().prop_map(Op::CleanStep),
        3 => memory().prop_map(Op::Clean),
        6 => (1..8u32).prop_map(Op::Advance),
        1 => (1..8u32).prop_map(Op::Rewind),
        3 => Just(Op::Retain),
        2 => Just(Op::Expire),
        1 => prop_oneof![any::<u8>(), Just(255)].prop_map(Op::Trim),
        3 => (0..14u64, fault).prop_map(|(changes, fault)| Op::Inject(changes, fault)),
        1 => Just(Op::Kill),
        2 => Just(Op::CutPower),
        1 => Just(Op::Reopen),
        3 => Just(Op::Check),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn log_agrees_with_the_model(
        seed: u64,
        settings in settings(),
        ops in collection::vec(op(), 0..150),
    ) {
        let mut world = World::new(seed, settings);
        ops.iter().for_each(|op| world.apply(op));
        world.finish();
    }
}
