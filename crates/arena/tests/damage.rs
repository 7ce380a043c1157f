//! The fuzz target, on seeded scripts. `make fuzz` lets libFuzzer choose them.

#[path = "support/peer.rs"]
mod peer;

#[test]
fn nothing_that_a_peer_writes_is_trusted() {
    let script = |seed| {
        let mut script = [0; 200];
        fastrand::Rng::with_seed(seed).fill(&mut script);
        script
    };
    let refusals: usize = (0..200).map(|seed| peer::run(&script(seed))).sum();
    assert!(refusals > 100, "{refusals}");
}
