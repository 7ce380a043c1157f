//! What a peer can write to an arena.

#![no_main]

#[path = "../../tests/support/peer.rs"]
mod peer;

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    peer::run(script);
});
