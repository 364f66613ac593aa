//! A shared receive ends once: when no device has it, and for the connection that really took it.

use std::collections::BTreeMap;

use verbatim_core::id::SharedQueueId;
use verbatim_core::work::{Segment, WorkId};
use verbatim_core::{Event, Input, WorkError};
use verbatim_rdma::journal::Answer;

use super::{Turn, Verdict, ensure};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Receive {
    queue: SharedQueueId,
    first: Option<Segment>,
    /// From its post until its completion is fed. After that its id may be another's.
    posted: Option<WorkId>,
    /// The slot that has taken it.
    taker: Option<usize>,
}

/// By context, which is none that a connection's own operation has.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Shared(BTreeMap<u64, Receive>);

impl Shared {
    pub fn has(&self, context: u64) -> bool {
        self.0.contains_key(&context)
    }

    pub fn check(&mut self, turn: &Turn<'_>) -> Verdict {
        self.note(turn);
        for event in &turn.output.events {
            let (context, slot, error) = match *event {
                Event::Completed { connection, context, result, .. } if self.has(context) => {
                    (context, Some(connection.slot()), result.err())
                }
                Event::Unfilled { context, error, .. } => (context, None, Some(error)),
                Event::SharedQueueClosed { queue, .. } => {
                    let left = self.0.values().filter(|it| it.queue == queue).count();
                    ensure!(left == 0, "{queue} was closed with {left} receives open");
                    continue;
                }
                _ => continue,
            };
            let receive =
                self.0.remove(&context).ok_or(format!("{event:?} is about no receive"))?;
            ensure!(
                slot.is_none() || slot == receive.taker,
                "{event:?} is not {:?}'s",
                receive.taker
            );
            let held =
                receive.posted.is_some_and(|id| turn.world.shared_receive(turn.endpoint, id).1);
            ensure!(
                !held || error == Some(WorkError::Leaked),
                "{event:?} came while the device holds it"
            );
        }
        Ok(())
    }

    fn note(&mut self, turn: &Turn<'_>) -> Option<()> {
        match (turn.accepted()?, &turn.output.reply) {
            (Input::PostShared { queue, work, context }, _) => {
                let first = work.segments.iter().copied().find(|it| it.length > 0);
                self.0.insert(
                    *context,
                    Receive { queue: queue.id(), first, posted: None, taker: None },
                );
            }
            (_, Ok(Answer::Post(attempt, requests))) if attempt.shared_queue().is_some() => {
                for (request, segments) in requests {
                    self.0.values_mut().find(|it| it.first.as_ref() == segments.first())?.posted =
                        Some(request.id);
                }
            }
            (Input::Completion(completion), _) if completion.id.shared_queue().is_some() => {
                let receive = self.0.values_mut().find(|it| it.posted == Some(completion.id))?;
                let (taker, _) = turn.world.shared_receive(turn.endpoint, completion.id);
                (receive.posted, receive.taker) = (None, taker.map(|it| it.slot()));
            }
            _ => {}
        }
        None
    }
}
