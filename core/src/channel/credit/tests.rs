//! Two windows, or two budgets, joined by ordered wires and explored in every interleaving.

extern crate std;

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::hash::Hash;
use std::collections::HashMap;

use super::*;
use crate::channel::wire::Violation;

/// Walks every path from `start`, fails if one is endless, and checks each state that ends one.
fn explore<S: Clone + Eq + Hash + core::fmt::Debug>(
    state: &S,
    finished: &mut HashMap<S, bool>,
    steps: &impl Fn(&S) -> Vec<S>,
    at_rest: &impl Fn(&S),
) {
    if let Some(&done) = finished.get(state) {
        assert!(done, "the link never falls quiet: {state:?}");
        return;
    }
    finished.insert(state.clone(), false);
    let next = steps(state);
    if next.is_empty() {
        at_rest(state);
    }
    next.iter().for_each(|next| explore(next, finished, steps, at_rest));
    finished.insert(state.clone(), true);
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Side {
    window: Window,
    unsent: u8,
    reviews: u8,
    to_reclaim: u16,
    /// Each packet's grant, starvation flag and reclaim count.
    inbound: VecDeque<(u16, bool, u16)>,
    /// Receives that the device really has.
    receives: u16,
}

impl Side {
    fn new(least: u16, most: u16, unsent: u8, reviews: u8) -> Self {
        let window = Window::new(least, most);
        let mut side =
            Self { window, unsent, reviews, to_reclaim: 0, inbound: [].into(), receives: 0 };
        side.refill();
        let credits = side.window.advertise();
        side.window.open(credits);
        side
    }

    fn refill(&mut self) {
        for _ in 0..self.window.vacancies() {
            self.window.post();
            self.receives += 1;
        }
    }

    fn send(&mut self, peer: &mut Self) -> Option<()> {
        (self.unsent > 0 || self.to_reclaim > 0 || self.window.owes_packet()).then_some(())?;
        let grant = self.window.depart()?;
        self.unsent = self.unsent.saturating_sub(1);
        peer.receives = peer.receives.checked_sub(1).expect("receiver not ready");
        let starved = self.unsent > 0 && !self.window.can_send();
        peer.inbound.push_back((grant, starved, core::mem::take(&mut self.to_reclaim)));
        Some(())
    }

    fn receive(&mut self, _: &mut Self) -> Option<()> {
        let (grant, starved, reclaim) = self.inbound.pop_front()?;
        self.window.arrive(grant).unwrap();
        if starved {
            self.window.grow();
        }
        if reclaim > 0 {
            self.window.reclaim(reclaim);
        }
        self.refill();
        Some(())
    }

    fn review(&mut self, _: &mut Self) -> Option<()> {
        self.window.is_grown().then_some(())?;
        self.reviews = self.reviews.checked_sub(1)?;
        self.to_reclaim = if self.window.review() { self.window.posted() } else { 0 };
        Some(())
    }
}

type Move = fn(&mut Side, &mut Side) -> Option<()>;

fn steps(moves: &[Move], (a, b): &(Side, Side)) -> Vec<(Side, Side)> {
    let attempt = |step: &Move, by_a| {
        let (mut a, mut b) = (a.clone(), b.clone());
        if by_a { step(&mut a, &mut b) } else { step(&mut b, &mut a) }.map(|()| (a, b))
    };
    moves.iter().flat_map(|step| [attempt(step, true), attempt(step, false)]).flatten().collect()
}

fn explore_windows(a: Side, b: Side) {
    let moves: [Move; 3] = [Side::send, Side::receive, Side::review];
    explore(&(a, b), &mut HashMap::new(), &|state| steps(&moves, state), &|(a, b)| {
        assert_eq!((a.unsent, b.unsent), (0, 0), "deadlock: {a:?} {b:?}");
        assert!(a.window.can_send() && b.window.can_send(), "no keepalive could leave");
    });
}

#[test]
fn the_smallest_windows_deliver_everything_and_fall_quiet_in_every_interleaving() {
    explore_windows(Side::new(3, 3, 7, 0), Side::new(3, 3, 7, 0));
    explore_windows(Side::new(4, 4, 9, 0), Side::new(4, 4, 0, 0));
}

#[test]
fn growing_and_shrinking_never_overrun_or_stall_in_any_interleaving() {
    explore_windows(Side::new(3, 6, 5, 0), Side::new(3, 6, 1, 1));
    explore_windows(Side::new(3, 5, 3, 1), Side::new(3, 5, 3, 1));
}

#[test]
fn a_window_grows_under_load_and_shrinks_when_idle() {
    let rest = |mut state| {
        while let Some(next) = steps(&[Side::send, Side::receive], &state).into_iter().next() {
            state = next;
        }
        state
    };
    let (mut a, mut b) = rest((Side::new(4, 64, 250, 0), Side::new(4, 64, 0, 2)));
    assert_eq!((a.receives, b.receives), (4, 64));
    b.review(&mut a);
    assert_eq!(b.to_reclaim, 0, "a window in use keeps its size");
    b.review(&mut a);
    let (_, b) = rest((a, b));
    assert_eq!(b.receives, 4);
    assert!(!b.window.is_grown());
}

#[test]
fn a_packet_without_credit_and_a_grant_past_all_bounds_are_violations() {
    let mut window = Window::new(3, 8);
    window.post();
    assert_eq!(window.arrive(0), Err(Violation::Credit));
    window.advertise();
    window.open(3);
    assert_eq!(window.arrive(u16::MAX), Err(Violation::Credit));
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Flow {
    sender: Budget,
    reader: Budget,
    costs: &'static [u32],
    /// Each packet's cost and blocked flag.
    forth: VecDeque<(u32, bool)>,
    back: VecDeque<u32>,
    unread: VecDeque<u32>,
    reads: usize,
}

fn flow_steps(flow: &Flow) -> Vec<Flow> {
    let moves: [fn(&mut Flow) -> Option<()>; 5] = [
        |flow| {
            let (&cost, rest) = flow.costs.split_first()?;
            let affordable = flow.sender.afford(cost);
            (affordable || flow.sender.owes_packet()).then_some(())?;
            if affordable {
                flow.sender.spend(cost);
                flow.costs = rest;
            }
            flow.forth.push_back((if affordable { cost } else { 0 }, flow.sender.depart().1));
            Some(())
        },
        |flow| {
            let (cost, blocked) = flow.forth.pop_front()?;
            flow.reader.arrive(0, blocked).and(flow.reader.charge(cost)).unwrap();
            flow.unread.extend((cost > 0).then_some(cost));
            Some(())
        },
        |flow| {
            flow.reads = flow.reads.checked_sub(1)?;
            flow.unread.pop_front().map(|cost| flow.reader.free(cost))
        },
        |flow| flow.reader.owes_packet().then(|| flow.back.push_back(flow.reader.depart().0)),
        |flow| flow.back.pop_front().map(|returned| flow.sender.arrive(returned, false).unwrap()),
    ];
    let attempt = |step: fn(&mut Flow) -> Option<()>| {
        let mut flow = flow.clone();
        step(&mut flow).map(|()| flow)
    };
    moves.into_iter().filter_map(attempt).collect()
}

#[test]
fn a_sender_stays_blocked_only_by_bytes_that_are_unread() {
    let costs = &[1, 1, 9, 6, 2, 16, 1, 15];
    for reads in 0..=costs.len() {
        let (mut sender, reader) = (Budget::new(16), Budget::new(16));
        sender.open(16);
        let (forth, back, unread) = ([].into(), [].into(), [].into());
        let flow = Flow { sender, reader, costs, forth, back, unread, reads };
        explore(&flow, &mut HashMap::new(), &flow_steps, &|flow| {
            let unread: u32 = flow.unread.iter().sum();
            assert!(unread <= 16);
            assert!(flow.costs.first().is_none_or(|cost| unread + cost > 16), "{flow:?}");
        });
    }
}

#[test]
fn overspending_and_returning_too_much_are_violations() {
    let mut budget = Budget::new(10);
    budget.open(10);
    budget.spend(4);
    assert_eq!(budget.charge(11), Err(Violation::Credit));
    assert_eq!(budget.arrive(5, false), Err(Violation::Credit));
    assert_eq!(budget.arrive(4, false), Ok(()));
}

#[test]
fn a_refund_comes_back_up_to_what_the_peer_keeps() {
    let mut budget = Budget::new(0);
    budget.open(10);
    budget.spend(6);
    let after = [2, 9].map(|refund| {
        budget.refund(refund);
        budget.available()
    });
    assert_eq!(after, [6, 10]);
}

#[test]
fn freed_bytes_get_a_packet_past_a_quarter_of_the_budget_or_once_for_a_blocked_peer() {
    let owes_after = |budget: &mut Budget, freed| {
        budget.charge(freed).unwrap();
        budget.free(freed);
        budget.owes_packet()
    };
    let mut budget = Budget::new(100);
    assert_eq!([25, 1].map(|freed| owes_after(&mut budget, freed)), [false, true]);
    assert_eq!(budget.depart(), (26, false));
    budget.arrive(0, true).unwrap();
    budget.arrive(0, false).unwrap();
    assert_eq!(budget.depart(), (0, false));
    assert!(owes_after(&mut budget, 1));
    budget.depart();
    assert!(!owes_after(&mut budget, 1));
}

#[test]
fn a_blocked_sender_says_so_once_until_something_is_returned() {
    let mut budget = Budget::new(0);
    budget.open(10);
    assert!(budget.afford(10) && !budget.owes_packet());
    budget.spend(10);
    let mut tells = |returned| {
        budget.arrive(returned, false).unwrap();
        !budget.afford(5) && budget.depart().1
    };
    assert_eq!([0, 0, 1, 0].map(&mut tells), [true, false, true, false]);
}

#[test]
fn a_grant_gets_a_packet_of_its_own_once_the_peer_is_down_to_half() {
    let mut side = Side::new(8, 8, 0, 0);
    let owed = [(); 4].map(|()| {
        side.window.arrive(0).unwrap();
        side.refill();
        side.window.owes_packet()
    });
    assert_eq!(owed, [false, false, false, true]);
}

#[test]
fn a_window_is_grown_while_it_aims_higher_or_holds_more_and_shrinks_unless_it_was_filled() {
    for (arrivals, shrinks) in [(5, true), (6, false)] {
        let mut side = Side::new(3, 6, 0, 0);
        side.window.grow();
        assert!(side.window.is_grown());
        for _ in 0..arrivals {
            side.refill();
            side.window.advertise();
            side.window.arrive(0).unwrap();
        }
        assert_eq!((side.window.review(), side.window.is_grown()), (shrinks, true));
    }
}

#[test]
fn no_empty_packet_is_owed_with_nothing_to_grant_or_for_the_last_credit() {
    let owed = [1, 2].map(|credits| {
        let mut window = Window::new(3, 3);
        window.open(credits);
        window.reclaim(1);
        window.owes_packet()
    });
    assert_eq!(owed, [false, true]);
}
