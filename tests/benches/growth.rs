//! How a channel's costs grow: the time for ten times the work, as a multiple of the time for one.
//!
//! `cargo bench -p verbatim-tests --bench growth`. Each time is the least of a few rounds, which
//! alternate between the two sizes.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use verbatim_mock::{Mock, Profile};
use verbatim_rdma::channel::{ChannelConfig, Filter};
use verbatim_rdma::{Buffers, Connection, Event};
use verbatim_tests::channel::{A, B, Pair};

const ROUNDS: usize = 9;
const MOST: f64 = 15.0;

/// A name, the smaller size, and the work, which gives the time of its part that counts.
type Case = (&'static str, u64, fn(&mut Pair<Mock>, Connection, u64) -> Duration);

const CASES: &[Case] = &[
    ("deadlines that pass", 10_000, deadlines),
    ("masked receives, posted", 1000, posted),
    ("masked receives, unexpected", 1000, unexpected),
    ("cancels of matched receives", 1000, cancels),
    ("pages that are copied", 1000, pages),
];

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

fn masked(number: u64) -> Filter {
    Filter::masked(number << 8, !0xff)
}

/// The numbers below `count`, in an order that has nothing to do with theirs.
fn shuffled(count: u64) -> Vec<u64> {
    let mut numbers: Vec<_> = (0..count).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut numbers);
    numbers
}

fn send(rig: &mut Pair<Mock>, channel: Connection, numbers: impl IntoIterator<Item = u64>) {
    for number in numbers {
        rig.until(|rig| rig[A].send_copy(channel, number << 8 | 1, &[]).is_ok());
    }
    rig.run_for(Duration::from_millis(10));
}

fn take_all(rig: &mut Pair<Mock>, count: u64) {
    let mut left = count;
    rig.until(|rig| {
        left -= rig.inboxes[B].drain(..).filter(|it| matches!(it, Event::Received { .. })).count()
            as u64;
        left == 0
    });
}

fn deadlines(rig: &mut Pair<Mock>, _: Connection, count: u64) -> Duration {
    let at = rig[B].now() + Duration::from_secs(1);
    timed(|| {
        for number in 0..count {
            let receive = rig[B].receive_vec(Filter::tag(number), 0).unwrap();
            rig[B].set_deadline(receive, at).unwrap();
        }
        take_all(rig, count);
    })
}

fn posted(rig: &mut Pair<Mock>, channel: Connection, count: u64) -> Duration {
    let order = shuffled(count);
    timed(|| {
        (0..count).for_each(|number| _ = rig[B].receive_vec(masked(number), 0).unwrap());
        send(rig, channel, order);
        take_all(rig, count);
    })
}

fn unexpected(rig: &mut Pair<Mock>, channel: Connection, count: u64) -> Duration {
    send(rig, channel, shuffled(count));
    timed(|| {
        (0..count).for_each(|number| _ = rig[B].receive_vec(masked(number), 0).unwrap());
        take_all(rig, count);
    })
}

fn cancels(rig: &mut Pair<Mock>, channel: Connection, count: u64) -> Duration {
    send(rig, channel, 0..count);
    let receives: Vec<_> =
        (0..count).map(|_| rig[B].receive_vec(Filter::ANY, 0).unwrap()).collect();
    let order = shuffled(count);
    timed(|| {
        order.iter().for_each(|&at| rig[B].cancel(receives[at as usize]).unwrap());
        take_all(rig, count);
    })
}

/// Pages of another domain than the channel's go through its packets.
fn pages(rig: &mut Pair<Mock>, channel: Connection, count: u64) -> Duration {
    let [source, mut sink] = [A, B].map(|side| {
        let device = rig[side].devices().unwrap()[0].id;
        let pool = rig[side].new_domain(device).unwrap().pool(1024, count as usize).unwrap();
        (0..count).map(|_| pool.copy_of(&[7; 1024]).unwrap()).collect::<Vec<_>>()
    });
    sink.iter_mut().for_each(|buffer| buffer.truncate(0));
    timed(|| {
        rig[B].receive_message(Filter::ANY, Buffers::from(sink), 0).unwrap();
        rig[A].send_message(channel, 0, Buffers::from(source), 0).unwrap();
        take_all(rig, 1);
    })
}

fn main() -> ExitCode {
    let mut status = ExitCode::SUCCESS;
    for &(name, size, work) in CASES {
        let mut least = [Duration::MAX; 2];
        for (which, count) in [size, size * 10].into_iter().enumerate().cycle().take(2 * ROUNDS) {
            let mut rig = Pair::mock(0, Profile::Roce);
            let [channel, _] = rig.open(ChannelConfig::new().message_budget(1 << 20));
            least[which] = least[which].min(work(&mut rig, channel, count));
        }
        let growth = least[1].div_duration_f64(least[0]);
        println!("{name:<30}{size:>7} to {:>7}{growth:>7.1} times", size * 10);
        if growth > MOST {
            status = ExitCode::FAILURE;
        }
    }
    status
}
