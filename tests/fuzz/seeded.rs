//! Runs a fuzz target as an ordinary test, on generated inputs and on random mutations of them.
//! Each crate that has a target compiles this file.

use std::panic::catch_unwind;

use fastrand::Rng;

const MUTANTS: usize = 4;

/// `check` tells whether it accepted its input, which it must for whatever `generate` makes.
pub fn run(seeds: u64, generate: fn(&mut Rng) -> Vec<u8>, check: fn(&[u8]) -> bool) {
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        let accepts = |input: &[u8]| {
            catch_unwind(|| check(input))
                .unwrap_or_else(|_| panic!("seed {seed} fails on b\"{}\"", input.escape_ascii()))
        };
        let mut input = generate(&mut random);
        assert!(accepts(&input), "seed {seed} is refused: b\"{}\"", input.escape_ascii());
        for _ in 0..MUTANTS {
            mutate(&mut input, &mut random);
            accepts(&input);
        }
    }
}

/// Writes an extreme number, a random byte or a part of the input over or between its bytes.
fn mutate(input: &mut Vec<u8>, random: &mut Rng) {
    let (at, from) = (random.usize(..=input.len()), random.usize(..=input.len()));
    let junk = match random.u8(..8) {
        0 => Vec::new(),
        1 => vec![0; random.usize(1..=8)],
        2 => vec![0xff; random.usize(1..=10)],
        3 => vec![0x7f, 0xff, 0xff, 0xff],
        4 => input[from..].iter().take(random.usize(..64)).copied().collect(),
        _ => vec![random.u8(..)],
    };
    let replaced = random.choice([0, 1, junk.len(), junk.len(), junk.len()]).unwrap();
    input.splice(at..input.len().min(at + replaced), junk);
}
