//! One flipped bit, anywhere.

use super::*;

/// `FLIP_STRIDE=1` flips every bit, and 7 at least one of every byte.
const STRIDE: usize = 1009;

fn flip_bits(ending: Ending) {
    let stride = std::env::var("FLIP_STRIDE").map_or(STRIDE, |it| it.parse().unwrap());
    let sample = Sample::new(ending);
    let bits = sample.synced.iter().flat_map(|(path, len)| (0..8 * len).map(move |it| (path, it)));
    let (mut flips, mut loud) = (0, 0);
    for (path, bit) in bits.step_by(stride) {
        // The test's output is shown only if it fails.
        println!("bit {} of byte {} in {path:?}", bit % 8, bit / 8);
        let flip = |rig: Rig| {
            rig.sim.tamper(path, |bytes| bytes[bit / 8] ^= 1 << (bit % 8));
            rig
        };
        let mut rig = flip(sample.copy());
        let is_found = !rig.verify().damage.is_empty();
        let is_loud = sample.serve(&mut rig, path);
        assert!(is_found || !is_loud, "verify has passed what the broker refuses");
        assert!(is_found || path.extension().is_none_or(|it| it != "log"), "verify has passed it");
        if flips % 2 == 0 {
            rig = flip(sample.copy());
        }
        let report = rig.repair();
        // No batch spans more, even with the gap that compaction has left beside it.
        assert!(lost(&report).into_iter().flatten().nth(3).is_none(), "{report:#?}");
        sample.assert_lacks_only(&mut rig, &report);
        (flips, loud) = (flips + 1, loud + usize::from(is_loud));
    }
    println!("{ending:?}: {flips} flips, of which {loud} were loud and the rest harmless");
    assert!(loud > flips / 2);
}

#[test]
fn a_flipped_bit_after_a_stop_is_harmless_or_loud_and_costs_at_most_its_batch() {
    flip_bits(Ending::Stopped);
}

#[test]
fn a_flipped_bit_after_a_kill_is_harmless_or_loud_and_costs_at_most_its_batch() {
    flip_bits(Ending::Killed);
}
