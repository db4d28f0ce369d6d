//! The stack behind `Sockets`, in simulated time: against itself, and against written packets.
#![allow(clippy::unwrap_used)]

mod calls;
mod floods;
mod forgeries;
mod host;
mod network;
mod recovery;
mod siege;
mod stranger;
mod transfers;

#[test]
fn random_packets_and_calls_break_nothing() {
    for seed in 0..150 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        siege::run(&std::iter::repeat_with(|| random.u8(..)).take(4000).collect::<Vec<_>>());
    }
}
