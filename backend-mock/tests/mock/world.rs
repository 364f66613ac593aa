//! The world is as strict and as unkind as it claims. These tests drive it with no engine.

use verbatim_core::action::{
    Access, Action, Capacity, Done, Memory, Outcome, Protection, Registration, Route, Transition,
};
use verbatim_core::device::Mtu;
use verbatim_core::failure::Errno;
use verbatim_core::id::{AttemptId, CompletionQueueId, DeviceId, DomainId, Owner, Ticket};
use verbatim_core::work::{Batch, Completion, Opcode, Segment, Slot, Status, WorkId, WorkRequest};
use verbatim_mock::{DeviceSpec, EndpointId, Fault, Habits, HostId, LatePost, Profile, World};
use verbatim_rdma::backend::Report;

const ATTEMPT: AttemptId = AttemptId::new(0, 0);
const DOMAIN: DomainId = DomainId(1);
const QUEUE: CompletionQueueId = CompletionQueueId(1);

/// Two InfiniBand hosts, each with a queue pair of depth two in INIT. Side 0 is under test.
#[derive(Clone)]
struct Bench {
    world: World,
    ends: [EndpointId; 2],
    region: Registration,
}

fn create() -> Action {
    let mut capacity = Capacity::default();
    (capacity.send_depth, capacity.receive_depth, capacity.segments) = (2, 2, 1);
    Action::CreateQueuePair { attempt: ATTEMPT, domain: DOMAIN, queue: QUEUE, capacity }
}

fn modify(transition: Transition) -> Action {
    Action::ModifyQueuePair { attempt: ATTEMPT, transition }
}

fn ready_to_send(retries: u8) -> Action {
    modify(Transition::ReadyToSend {
        sequence: 5,
        ack_timeout: 14,
        retries,
        rnr_retries: 1,
        reads_issued: 0,
    })
}

impl Bench {
    fn new(habits: Habits) -> Self {
        let mut world = World::new();
        let ends = [(); 2].map(|()| {
            let host = world.add_host([DeviceSpec::new(Profile::InfiniBand).habits(habits)]);
            world.open(host)
        });
        let mut bench =
            Self { world, ends, region: Registration::new(Default::default(), 0, 0, 0) };
        for side in 0..2 {
            let (device, memory, access) = (DeviceId(0), Memory::Scratch, Access::Local);
            for action in [
                Action::AllocateDomain { device, protection: Protection::Private },
                Action::Register { domain: DOMAIN, memory, length: 64, key: access.into() },
                Action::CreateCompletionQueue { device, entries: 4 },
                create(),
                modify(Transition::Init { port: 1, partition_key_index: 0 }),
            ] {
                if let Done::Region(region) = bench.act(side, action).unwrap() {
                    bench.region = region;
                }
            }
        }
        bench
    }

    fn connected(habits: Habits) -> Self {
        let mut bench = Self::new(habits);
        for (side, lid) in [(0, 16), (1, 8)] {
            let mut route = Route::default();
            (route.port, route.lid) = (1, lid);
            let (mtu, peer_queue_pair, peer_sequence) = (Mtu::B1024, 16, 5);
            let transition = Transition::ReadyToReceive {
                route,
                mtu,
                peer_queue_pair,
                peer_sequence,
                reads_served: 0,
                min_rnr_timer: 12,
            };
            bench.act(side, modify(transition)).unwrap();
            bench.act(side, ready_to_send(2)).unwrap();
        }
        bench
    }

    fn act(&mut self, side: usize, action: Action) -> Outcome {
        self.world.execute(self.ends[side], Ticket { owner: Owner::Engine, step: 0 }, action, None);
        let Some(Report::Outcome(_, outcome)) = self.world.poll(self.ends[side]) else {
            panic!("no result")
        };
        outcome
    }

    fn post(
        &mut self,
        side: usize,
        opcode: Opcode,
        length: u32,
        change: fn(&mut WorkRequest),
    ) -> bool {
        let mut request = WorkRequest::default();
        (request.id, request.opcode, request.signalled, request.segments) =
            (WorkId(9), opcode, true, 1);
        change(&mut request);
        let segment = Segment { address: self.region.address, length, key: self.region.local_key };
        let slots = [Slot::new(request, segment)];
        self.world.post(self.ends[side], Batch::new(ATTEMPT, opcode.queue(), &slots), None).is_ok()
    }

    fn send(&mut self) -> bool {
        self.post(0, Opcode::Send, 8, |_| {})
    }

    fn receive(&mut self, side: usize) -> bool {
        self.post(side, Opcode::Receive, 8, |_| {})
    }

    /// Lets everything happen, and gives the microseconds that the waits add up to.
    fn settle(&mut self) -> u128 {
        let mut waited = 0;
        loop {
            let Some((choice, wait)) = self.world.enabled().next() else { return waited };
            assert!(self.world.apply(choice));
            waited += wait.as_micros();
        }
    }

    fn completions(&mut self, side: usize) -> Vec<Completion> {
        self.settle();
        std::iter::from_fn(|| self.world.poll_completion(self.ends[side])).collect()
    }

    fn statuses(&mut self, side: usize) -> Vec<Status> {
        self.completions(side).iter().map(|completion| completion.status).collect()
    }
}

#[test]
fn each_misuse_is_named_in_words() {
    type Misuse = fn(&mut Bench);
    let early: [(&str, Misuse); 4] = [
        ("posted from RTS on", |it| _ = it.send()),
        ("RTS follows RTR", |it| _ = it.act(0, ready_to_send(2))),
        ("an attempt has one queue pair", |it| _ = it.act(0, create())),
        ("an id is used only", |it| _ = it.act(0, modify(Transition::ManagedInit))),
    ];
    let late: [(&str, Misuse); 11] = [
        ("lies in a live region", |it| _ = it.post(0, Opcode::Send, 65, |_| {})),
        ("no segment is empty", |it| _ = it.post(0, Opcode::Send, 0, |_| {})),
        ("only a short, plain send or write is inline", |it| {
            _ = it.post(0, Opcode::Send, 8, |it| it.inline = true)
        }),
        ("no read is posted at depth 0", |it| _ = it.post(0, Opcode::Read, 8, |_| {})),
        ("holds no more than its depth", |it| (0..3).for_each(|_| _ = it.receive(0))),
        ("a send slot is free only once", |it| {
            for _ in 0..3 {
                it.receive(1);
                it.post(0, Opcode::Send, 8, |it| it.signalled = false);
                it.completions(1);
            }
        }),
        ("no posted request names it", |it| {
            it.receive(0);
            _ = it.act(0, Action::Deregister { region: it.region.region });
        }),
        ("destroyed after its queue pairs", |it| {
            _ = it.act(0, Action::DestroyCompletionQueue { queue: QUEUE })
        }),
        ("released after its queue pairs", |it| {
            _ = it.act(0, Action::ReleaseDomain { domain: DOMAIN })
        }),
        ("from its creation to its destruction", |it| {
            (0..2).for_each(|_| _ = it.act(0, Action::DestroyQueuePair { attempt: ATTEMPT }));
        }),
        ("an entry for every slot", |it| {
            let Action::CreateQueuePair { domain, queue, capacity, .. } = create() else { return };
            _ = it.act(
                0,
                Action::CreateQueuePair { attempt: AttemptId::new(1, 0), domain, queue, capacity },
            );
        }),
    ];
    let benches = [Bench::new(Habits::default()), Bench::connected(Habits::default())];
    for (bench, misuses) in benches.into_iter().zip([&early[..], &late]) {
        assert_eq!(bench.world.violation(), None);
        for (words, misuse) in misuses {
            let mut bench = bench.clone();
            misuse(&mut bench);
            let said = bench.world.violation().map(|it| it.to_string()).unwrap_or_default();
            assert!(
                said.starts_with("host 0 broke a rule in") && said.contains(words),
                "{words}: {said}"
            );
        }
    }
}

#[test]
fn a_post_to_a_failed_queue_pair_is_flushed_refused_or_lost() {
    let expected =
        [(LatePost::Flushed, true, 1), (LatePost::Refused, false, 0), (LatePost::Lost, true, 0)];
    for (habit, taken, flushed) in expected {
        let mut habits = Habits::default();
        habits.late_post = habit;
        let mut bench = Bench::connected(habits);
        bench.act(0, modify(Transition::Error)).unwrap();
        assert_eq!((bench.send(), bench.statuses(0)), (taken, vec![Status::FLUSHED; flushed]));
    }
}

#[test]
fn a_destroy_purges_completions_or_leaves_them_and_the_number_comes_again() {
    for purges in [false, true] {
        let mut habits = Habits::default();
        habits.purges_completions = purges;
        let mut bench = Bench::connected(habits);
        bench.receive(0);
        bench.act(0, modify(Transition::Error)).unwrap();
        bench.settle();
        bench.act(0, Action::DestroyQueuePair { attempt: ATTEMPT }).unwrap();
        assert_eq!(bench.completions(0).len(), usize::from(!purges));
        assert_eq!(bench.act(0, create()), Ok(Done::QueuePair { number: 16, inline: 0 }));
    }
}

#[test]
fn a_failed_completion_is_junk_but_for_its_id_and_status() {
    let mut bench = Bench::connected(Habits::default());
    bench.receive(1);
    bench.post(0, Opcode::Send, 9, |_| {});
    let [short] = bench.completions(1)[..] else { panic!("not one completion") };
    assert_eq!((short.id, short.status), (WorkId(9), Status::LOCAL_LENGTH));
    assert!(short.length > 64 && short.immediate.is_some());
    assert_eq!(bench.statuses(0), [Status::REMOTE_INVALID_REQUEST]);
}

#[test]
fn a_send_gives_up_after_its_retries_and_the_rest_are_flushed() {
    let mut bench = Bench::connected(Habits::default());
    bench.world.strike(Fault::Partition(HostId(0), HostId(1)));
    assert!(bench.send() && bench.send());
    assert_eq!(bench.settle(), 3 * 67_108);
    assert_eq!(bench.statuses(0), [Status::RETRIES_EXCEEDED, Status::FLUSHED]);
}

#[test]
fn a_send_that_finds_no_receive_waits_the_peers_timer_and_fails() {
    let mut bench = Bench::connected(Habits::default());
    bench.send();
    assert_eq!((bench.settle(), bench.statuses(0)), (640, vec![Status::RNR_RETRIES_EXCEEDED]));
}

#[test]
fn a_write_with_a_local_key_fails_both_queue_pairs() {
    let mut bench = Bench::connected(Habits::default());
    bench.receive(1);
    bench.post(0, Opcode::Write, 8, |it| (it.remote_key, it.remote_address) = (4, 3 << 40));
    assert_eq!(
        [bench.statuses(0), bench.statuses(1)],
        [[Status::REMOTE_ACCESS], [Status::FLUSHED]]
    );
}

#[test]
fn a_removed_device_takes_posts_flushes_nothing_and_fails_destroys_that_work() {
    let mut bench = Bench::connected(Habits::default());
    bench.receive(0);
    bench.world.strike(Fault::RemoveDevice { host: HostId(0), device: 0 });
    assert!(bench.send() && bench.completions(0).is_empty());
    let destroyed = bench.act(0, Action::DestroyQueuePair { attempt: ATTEMPT });
    assert_eq!(destroyed.unwrap_err().errno, Errno::EIO);
    assert_eq!(bench.world.held(HostId(0), verbatim_mock::Resource::QueuePairs), 0);
}

#[test]
fn two_orders_of_the_same_events_give_equal_worlds() {
    let mut bench = Bench::connected(Habits::default());
    for side in 0..2 {
        bench.receive(side);
        bench.post(side, Opcode::Send, 8, |_| {});
    }
    let choices: Vec<_> = bench.world.enabled().map(|(choice, _)| choice).collect();
    let (mut one, mut other) = (bench.world.clone(), bench.world.clone());
    assert!(
        choices.iter().all(|it| one.apply(*it)) && choices.iter().rev().all(|it| other.apply(*it))
    );
    assert!(choices.len() == 2 && one == other && one != bench.world);
}
