//! Channels.

mod backlog;
mod breaks;
mod calls;
mod cancelling;
mod devices;
mod fairness;
mod flow;
mod impostor;
mod lifecycle;
mod limits;
mod misuse;
mod models;
mod pages;
mod patience;
mod sizes;
mod stream;
mod violations;

use std::time::Duration;

use verbatim_mock::{DeviceSpec, Mock, Profile, Resource};
use verbatim_rdma::{Connection, Event};
use verbatim_tests::channel::{A, B, Pair};

/// Long enough for all that is in flight to arrive, and shorter than any timer.
const MOMENT: Duration = Duration::from_millis(10);
const SECOND: Duration = Duration::from_secs(1);

/// Sends from A until the channel would block, and says how many it took.
fn fill(rig: &mut Pair<Mock>, channel: Connection, length: usize) -> usize {
    (0..).take_while(|_| rig[A].send_copy(channel, 1, &vec![1; length]).is_ok()).count()
}

/// Whether a side has been told something since it last looked.
fn was_told(rig: &mut Pair<Mock>, side: usize, wanted: impl Fn(&Event) -> bool) -> bool {
    rig.inboxes[side].drain(..).any(|event| wanted(&event))
}

/// Runs `test` on every profile, and then checks that nothing is held.
fn everywhere(test: impl Fn(&mut Pair<Mock>)) {
    everywhere_on(|device| device, test);
}

/// The same, on devices that are changed first.
fn everywhere_on(change: impl Fn(DeviceSpec) -> DeviceSpec, test: impl Fn(&mut Pair<Mock>)) {
    for (seed, &profile) in (0..).zip(Profile::ALL) {
        println!("on {profile}");
        let mut rig = Pair::mock(seed, change(profile.into()));
        test(&mut rig);
        assert_nothing_is_left(rig);
    }
}

fn assert_nothing_is_left(mut rig: Pair<Mock>) {
    let hosts = [A, B].map(|side| rig.host(side));
    rig.network().release();
    for side in [A, B] {
        rig.polled[side] = true;
        rig[side].close_all();
    }
    rig.until(|rig| rig[A].is_idle() && rig[B].is_idle());
    drop(rig);
    for host in hosts {
        let held =
            [Resource::QueuePairs, Resource::Regions, Resource::Domains].map(|it| host.held(it));
        assert_eq!(held, [0; 3]);
    }
}

verbatim_tests::channel_scenarios!(everywhere);
