//! Emptying the ledger, dependants first.
//!
//! Only a successful destroy proves that the device has let go of the buffers. A flush is waited
//! for, but not for ever: providers lose requests that were posted as the queue pair failed.

use alloc::boxed::Box;

use super::step::Move;
use super::{Connection, Resource, State, Step};
use crate::action::{Action, CmId, Outcome, Transition};
use crate::carrier::{CarrierAction, Line};
use crate::failure::Errno;
use crate::{Cause, Event, Outbox, WorkError};

impl Connection {
    /// Changes the goal. Only the first cause counts.
    pub(super) fn fail(&mut self, cause: Cause, out: &mut Outbox) {
        if self.state >= State::Closing {
            return;
        }
        let cause = self.blame_path(cause);
        // A disconnect can overtake the completions of what the peer sent before it.
        let messages_first = self.state == State::Ready && cause == Cause::Disconnected;
        self.state = State::Closing;
        self.deadline = None;
        self.unannounced = Some(Box::new(cause));
        if !messages_first {
            self.announce_end(out);
        }
        self.shut_queues(out);
    }

    pub(super) fn announce_end(&mut self, out: &mut Outbox) {
        if let Some(cause) = self.unannounced.take() {
            out.events.push_back(Event::Ended { connection: self.id, cause, retrying: false });
            self.retire(out);
        }
    }

    /// The next step down, which follows from the ledger and never from how far set-up came.
    pub(super) fn next_release(&self) -> Option<Step> {
        let (facts, holds) = (&self.facts, |resource| self.ledger.holds(resource));
        let flushing = self.queues.in_flight() && !facts.no_more_completions;
        let step = if holds(Resource::Line) {
            if facts.was_ready || facts.said_goodbye { Step::CloseLine } else { Step::Abort }
        } else if holds(Resource::QueuePair) {
            // Before the handshake is over a disconnect does nothing, and destroying the id rejects.
            if facts.established && !facts.said_goodbye {
                Step::Disconnect
            } else if (flushing || self.must_collect()) && !facts.moved_to_error {
                Step::MoveToError
            } else if flushing {
                Step::Drain
            } else if self.must_collect() {
                Step::Collect
            } else if self.leases.has_windows() {
                Step::Unbind
            } else {
                Step::DestroyQueuePair
            }
        } else if !self.leases.is_empty() {
            Step::Deregister
        } else if holds(Resource::Id) {
            Step::DestroyId
        } else if holds(Resource::CompletionQueue) {
            Step::DestroyCompletionQueue
        } else if holds(Resource::Domain) {
            Step::ReleaseDomain
        } else {
            return None;
        };
        Some(step)
    }

    pub(super) fn begin_release(&mut self, step: Step, out: &mut Outbox) -> Move {
        let attempt = self.attempt;
        if step != Step::Drain {
            self.deadline = None;
        }
        // What a leaked object depends on cannot go either.
        let stuck = self.ledger.has_leaked(Resource::QueuePair);
        Move::Act(match step {
            Step::Abort => self.say(&self.last_word()),
            Step::CloseLine => {
                Action::Carrier(CarrierAction::Close { line: Line::Attempt(attempt) })
            }
            Step::Disconnect => Action::Disconnect { attempt },
            Step::MoveToError => Action::ModifyQueuePair { attempt, transition: Transition::Error },
            Step::Drain => {
                self.deadline.get_or_insert(self.now + self.config.drain_timeout);
                return Move::Wait;
            }
            Step::Collect => Action::Sweep,
            Step::Unbind => return self.end_windows(out),
            Step::DestroyQueuePair => Action::DestroyQueuePair { attempt },
            Step::DestroyId => Action::DestroyId { id: CmId::Attempt(attempt) },
            Step::DestroyCompletionQueue => match self.info.completion_queue {
                Some(queue) if !stuck => Action::DestroyCompletionQueue { queue },
                _ => return self.give_up(Resource::CompletionQueue),
            },
            Step::ReleaseDomain => match self.info.domain {
                Some(domain) if !stuck && !self.ledger.has_leaked(Resource::Region) => {
                    Action::ReleaseDomain { domain }
                }
                _ => return self.give_up(Resource::Domain),
            },
            _ => {
                self.end_all_leases(stuck, out);
                return Move::wait_for(self.leases.is_empty());
            }
        })
    }

    fn give_up(&mut self, resource: Resource) -> Move {
        self.ledger.leak(resource);
        Move::Pass
    }

    /// Takes the result of a step down. None that fails stops the rest.
    pub(super) fn record_release(&mut self, step: Step, outcome: Outcome, out: &mut Outbox) {
        let resource = match step {
            Step::CloseLine => Resource::Line,
            Step::DestroyQueuePair => Resource::QueuePair,
            Step::DestroyId => Resource::Id,
            Step::DestroyCompletionQueue => Resource::CompletionQueue,
            Step::ReleaseDomain => Resource::Domain,
            Step::MoveToError => return self.facts.moved_to_error = true,
            Step::Collect => {
                self.facts.collected = true;
                return self.retire(out);
            }
            _ => return self.facts.said_goodbye = true,
        };
        let gone = self.settle(resource, &outcome);
        if resource == Resource::QueuePair {
            self.announce_end(out);
            self.abandon_posted(if gone { WorkError::Flushed } else { WorkError::Leaked }, out);
        }
    }

    /// Books the result of a release, and says whether the object is gone.
    pub(super) fn settle(&mut self, resource: Resource, outcome: &Outcome) -> bool {
        // The kernel has already destroyed all that belonged to a revoked device. An id or a line
        // is not the device's.
        let revoked = self.facts.device_lost && !matches!(resource, Resource::Id | Resource::Line);
        let gone = outcome.as_ref().err().is_none_or(|it| revoked && it.errno == Errno::EIO);
        if gone {
            self.ledger.release(resource)
        } else {
            self.ledger.leak(resource)
        }
        gone
    }

    pub(super) fn become_closed(&mut self, out: &mut Outbox) {
        self.state = State::Closed;
        self.exchange = None;
        self.queues = Default::default();
        let leaked = Box::new(self.ledger.leaked());
        out.events.push_back(Event::Released { connection: self.id, leaked, retry_at: None });
    }
}
