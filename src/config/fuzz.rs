//! Seeded random tests.

use std::time::{Duration, Instant};

use fastrand::Rng;

/// Runs `case` with the seeds up to `cases`, and with further ones for as long as `BECALM_FUZZ_SECONDS` says.
pub fn run(cases: u64, mut case: impl FnMut(&mut Rng)) {
    let seconds = std::env::var("BECALM_FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let end = Instant::now() + Duration::from_secs(seconds);
    for seed in (0..).take_while(|seed| *seed < cases || Instant::now() < end) {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| case(&mut Rng::with_seed(seed))));
        assert!(outcome.is_ok(), "seed {seed} fails");
    }
}

/// Up to `most` of the pieces, at random.
pub fn text(random: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..random.usize(..=most)).map(|_| pieces[random.usize(..pieces.len())]).collect()
}
