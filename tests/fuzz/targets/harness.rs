//! Makes a program of a module that has a `generate` and a `check`.

/// With `SEED_CORPUS` set, the program first writes generated inputs into that folder.
macro_rules! fuzz {
    ($($module:ident)::+) => {
        libfuzzer_sys::fuzz_target!(
            init: harness::seed_corpus($($module)::+::generate),
            |input: &[u8]| { $($module)::+::check(input); }
        );
    };
}

const SEEDS: u64 = 500;

pub fn seed_corpus(generate: fn(&mut fastrand::Rng) -> Vec<u8>) {
    let Some(folder) = std::env::var_os("SEED_CORPUS") else { return };
    for seed in 0..SEEDS {
        let path = std::path::Path::new(&folder).join(format!("seed-{seed}"));
        std::fs::write(path, generate(&mut fastrand::Rng::with_seed(seed))).unwrap();
    }
}
