//! The tables against a model that searches two vectors from the front.

use alloc::vec::Vec;

use proptest::prelude::*;
use proptest::sample::Index;

use super::*;

#[derive(Debug, Clone)]
enum Step {
    Receive(Pattern),
    Cancel(Index),
    Arrive { sender: u32, tag: u64 },
    Peek(Pattern),
    Claim(Pattern),
    PutBack(Index),
    Reseat(Index),
    Close(u32),
}

fn step() -> impl Strategy<Value = Step> {
    let tag = || prop_oneof![0..8u64, (0..8u64).prop_map(|tag| tag << 61)];
    let pattern = || {
        let mask =
            prop_oneof![4 => Just(u64::MAX), 1 => 0..8u64, 1 => (0..8u64).prop_map(|it| it << 61)];
        (tag(), mask, prop::option::of(0..3u32)).prop_map(|(tag, mask, sender)| Pattern {
            tag,
            mask,
            sender,
        })
    };
    prop_oneof![
        10 => pattern().prop_map(Step::Receive),
        2 => any::<Index>().prop_map(Step::Cancel),
        10 => (0..3u32, tag()).prop_map(|(sender, tag)| Step::Arrive { sender, tag }),
        3 => pattern().prop_map(Step::Peek),
        2 => pattern().prop_map(Step::Claim),
        4 => any::<Index>().prop_map(Step::PutBack),
        2 => any::<Index>().prop_map(Step::Reseat),
        1 => (0..3u32).prop_map(Step::Close),
    ]
}

/// A message's number, which is also its place, then its sender and tag.
type Message = (u32, u32, u64);

fn fits(pattern: &Pattern, &(_, sender, tag): &Message) -> bool {
    pattern.tag & pattern.mask == tag & pattern.mask && pattern.sender.is_none_or(|s| s == sender)
}

struct Both {
    posted: Posted,
    unexpected: Unexpected,
    receives: Vec<(u32, Seat)>,
    matched: Vec<(u32, Seat)>,
    /// Every seat so far, oldest first.
    seats: Vec<Seat>,
    messages: Vec<Message>,
    taken: Vec<Message>,
}

impl Both {
    fn arrive(&mut self, message @ (number, sender, tag): Message) {
        let expected = self.receives.iter().position(|(_, seat)| fits(&seat.pattern, &message));
        assert_eq!(self.posted.take_if(sender, tag, |_| false), None);
        let found = self.posted.take_if(sender, tag, |_| true);
        assert_eq!(found, expected.map(|at| self.receives[at]));
        if let Some(at) = expected {
            self.matched.push(self.receives.remove(at));
            self.taken.push(message);
        } else {
            self.unexpected.insert(number, sender, tag, number.into());
            self.messages.push(message);
            self.messages.sort_unstable();
        }
    }

    /// Under the lowest free number, so that numbers recur.
    fn post(&mut self, seat: Seat) {
        let free = (0..).find(|free| self.receives.iter().all(|(used, _)| used != free)).unwrap();
        self.posted.insert(free, seat);
        self.receives.push((free, seat));
        self.receives.sort_by_key(|(_, seat)| self.seats.iter().position(|it| it == seat));
    }

    fn peek(&mut self, pattern: Pattern, last_too: bool) -> Option<usize> {
        let expected = self.messages.iter().position(|message| fits(&pattern, message));
        assert_eq!(self.unexpected.find(pattern), expected.map(|at| self.messages[at].0));
        if let Some(&(last, ..)) = self.messages.iter().rfind(|it| last_too && fits(&pattern, it)) {
            assert_eq!(self.unexpected.find_at(pattern, last.into()), Some(last));
            assert_eq!(self.unexpected.find_at(pattern, u64::from(last) + 1), None);
        }
        expected
    }

    fn claim(&mut self, pattern: Pattern) -> bool {
        let Some(at) = self.peek(pattern, false) else { return false };
        let message = self.messages.remove(at);
        assert!(self.unexpected.remove(message.0) && !self.unexpected.remove(message.0));
        self.taken.push(message);
        true
    }

    fn apply(&mut self, number: u32, step: Step) {
        match step {
            Step::Receive(pattern) if !self.claim(pattern) => {
                let seat = self.posted.seat(pattern);
                self.seats.push(seat);
                self.post(seat);
            }
            Step::Reseat(index) if !self.matched.is_empty() => {
                let (_, seat) = self.matched.swap_remove(index.index(self.matched.len()));
                if !self.claim(seat.pattern) {
                    self.post(seat);
                }
            }
            Step::Cancel(index) if !self.receives.is_empty() => {
                let (receive, seat) = self.receives.remove(index.index(self.receives.len()));
                assert_eq!([(); 2].map(|()| self.posted.remove(receive)), [Some(seat), None]);
            }
            Step::Arrive { sender, tag } => self.arrive((number, sender, tag)),
            Step::Peek(pattern) => _ = self.peek(pattern, number.is_multiple_of(4)),
            Step::Claim(pattern) => _ = self.claim(pattern),
            Step::PutBack(index) if !self.taken.is_empty() => {
                let message = self.taken.swap_remove(index.index(self.taken.len()));
                self.arrive(message);
            }
            Step::Close(sender) => {
                for (receive, _) in
                    self.receives.extract_if(.., |(_, it)| it.pattern.sender == Some(sender))
                {
                    assert_eq!(self.posted.oldest_for(Some(sender)), Some(receive));
                    self.posted.remove(receive);
                }
                assert_eq!(self.posted.oldest_for(Some(sender)), None);
            }
            _ => {}
        }
    }
}

proptest! {
    #![proptest_config(crate::channel::seeded(200))]

    #[test]
    fn matching_agrees_with_a_naive_model(seed: u64, steps in prop::collection::vec(step(), 0..300)) {
        let (posted, unexpected) = (Posted::new(seed), Unexpected::new(seed));
        let mut both = Both { posted, unexpected, receives: [].into(), matched: [].into(), seats: [].into(), messages: [].into(), taken: [].into() };
        for (number, step) in (0..).zip(steps) {
            both.apply(number, step);
        }
    }
}

#[test]
fn ten_thousand_receives_leave_every_chain_short() {
    type Family = fn(u32) -> (u64, Option<u32>);
    let families: [Family; 4] = [
        |n| (n.into(), None),
        |n| (u64::from(n) << 32, Some(0)),
        |n| (u64::from(n) << 48, None),
        |n| (7, Some(n)),
    ];
    let cases = |family| [(family, 0, u64::MAX), (family, 0x5eed_1234_abcd, u64::MAX >> 1)];
    for (family, seed, mask) in families.into_iter().flat_map(cases) {
        let mut posted = Posted::new(seed);
        for n in 0..10_000 {
            let (tag, sender) = family(n);
            let seat = posted.seat(Pattern { tag, mask, sender });
            posted.insert(n, seat);
        }
        let longest = posted.longest_chain();
        assert!((1..=8).contains(&longest), "{longest} in one chain");
    }
}

#[test]
fn receives_that_are_met_in_order_are_never_indexed() {
    let pattern = |tag| Pattern { tag, mask: u64::MAX, sender: None };
    let (mut busy, mut fresh) = (Posted::new(0), Posted::new(0));
    for tag in 0..100 {
        let seat = busy.seat(pattern(tag));
        busy.insert(3, seat);
        assert_eq!((busy.find(0, tag), busy.remove(3)), (Some(3), Some(fresh.seat(pattern(tag)))));
    }
    assert_eq!(busy, fresh);
}

#[test]
fn a_message_is_indexed_only_if_a_search_passes_it_and_is_forgotten_when_taken() {
    let after = |sought: &[u64]| {
        let mut table = Unexpected::new(0);
        for &tag in sought {
            table.insert(0, 0, 1, 0);
            table.find(Pattern { tag, mask: u64::MAX, sender: None });
            assert!(table.remove(0));
        }
        table
    };
    assert_eq!(after(&[1]), after(&[]));
    assert_eq!(after(&[2, 2]), after(&[2]));
}

#[test]
fn a_message_that_no_search_has_reached_can_be_taken_out() {
    let mut table = Unexpected::new(0);
    (0..3).for_each(|message| table.insert(message, 0, 7, message.into()));
    assert!(table.remove(1) && table.remove(0));
    assert_eq!(table.find(Pattern { tag: 7, mask: u64::MAX, sender: None }), Some(2));
}
