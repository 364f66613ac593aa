//! The ring alone, where a connection would take too long to get.

use alloc::vec::Vec;

use super::{Ring, Slot};
use crate::id::AttemptId;
use crate::work::{Completion, Queue, Segment, Status, WorkRequest};

const ATTEMPT: AttemptId = AttemptId::new(0, 0);

/// Posts and completes a send for each context, and gives the length of each batch.
fn run(ring: &mut Ring, contexts: core::ops::Range<u64>) -> Vec<usize> {
    for context in contexts {
        assert!(ring.make_room());
        ring.push((WorkRequest::default(), 0), &[Segment::default()], context);
    }
    let mut batches = Vec::new();
    while let Some(span) = ring.postable(0) {
        let batch = ring.post(ATTEMPT, Queue::Send, span);
        let (length, (&last, _)) = (batch.len(), batch.iter().last().unwrap());
        assert!(last.signalled);
        assert_eq!(
            ring.complete(&[Completion::new(last.id, Status::SUCCESS)]).slots as usize,
            length
        );
        batches.push(length);
    }
    batches
}

fn deliver(ring: &mut Ring, count: usize) -> Vec<u64> {
    let mut contexts = Vec::new();
    while contexts.len() < count {
        contexts
            .extend(ring.deliver_all((count - contexts.len()) as u32).iter().map(Slot::context));
    }
    assert!(!ring.has_undelivered());
    contexts
}

#[test]
fn the_cursors_wrap_and_a_batch_ends_where_the_ring_does() {
    let mut ring = Ring::new(ATTEMPT, Queue::Send, 6, 1).starting_at(u32::MAX - 3);
    assert_eq!(run(&mut ring, 0..6), [4, 2]);
    assert_eq!(deliver(&mut ring, 6), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn a_ring_grows_under_events_that_are_due_and_its_batches_stay_the_same() {
    let [mut lazy, mut prompt] = [(); 2].map(|()| Ring::new(ATTEMPT, Queue::Send, 3, 1));
    for first in (0..60).step_by(3) {
        assert_eq!(run(&mut lazy, first..first + 3), run(&mut prompt, first..first + 3));
        deliver(&mut prompt, 3);
    }
    assert!(deliver(&mut lazy, 60).into_iter().eq(0..60));
}
