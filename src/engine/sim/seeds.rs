//! Plays seeded histories on every core.

/// `BECALM_SEED` plays that history alone, and `BECALM_HISTORIES` so many.
pub fn each(count: u64, play: fn(u64)) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds = number("BECALM_SEED").map_or(0..number("BECALM_HISTORIES").unwrap_or(count), |seed| seed..seed + 1);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        for share in (0..threads).map(|first| seeds.clone().skip(first).step_by(threads)) {
            scope.spawn(move || {
                for seed in share {
                    assert!(std::panic::catch_unwind(|| play(seed)).is_ok(), "BECALM_SEED={seed} breaks a promise");
                }
            });
        }
    });
}
