//! The CPU neither touches nor frees a channel's packet buffer while a device has it.

use std::collections::BTreeMap;

use verbatim_core::Input;
use verbatim_core::action::{Action, Done, Memory};
use verbatim_core::channel::{Block, Place};
use verbatim_core::id::{AttemptId, Ticket};
use verbatim_core::work::WorkId;
use verbatim_rdma::journal::{Answer, Entry};

use super::{Verdict, attempt_of, ensure};
use crate::world::{EndpointId, World};

#[derive(Debug, Default)]
pub(super) struct Packets {
    registering: BTreeMap<Ticket, (Block, u64)>,
    /// Each block with its address and length, by attempt and local key.
    blocks: BTreeMap<(AttemptId, u32), (Block, u64, u64)>,
    /// The latest request that starts at each offset, and where it ends.
    posted: BTreeMap<(Block, usize), (usize, AttemptId, WorkId)>,
}

impl Packets {
    pub fn check(&mut self, entry: &Entry, endpoint: EndpointId, world: &World) -> Verdict {
        match *entry {
            Entry::Action(
                ticket,
                Action::Register { memory: Memory::Operation(context), length, .. },
            ) => {
                if let Some(Place::Block(block)) = Place::of(context) {
                    self.registering.insert(ticket, (block, length));
                }
            }
            Entry::Input(Input::Outcome { ticket, ref outcome }, _) => {
                if let Some((block, length)) = self.registering.remove(&ticket)
                    && let (Some(attempt), Ok(Done::Region(made))) = (attempt_of(ticket), outcome)
                {
                    self.posted.retain(|(other, _), _| *other != block);
                    self.blocks.insert((attempt, made.local_key), (block, made.address, length));
                }
            }
            Entry::Input(_, Ok(Answer::Post(attempt, ref requests))) => {
                for (request, segments) in requests {
                    if let [segment] = segments[..]
                        && let Some(&(block, address, length)) =
                            self.blocks.get(&(attempt, segment.key))
                        && (address..address + length).contains(&segment.address)
                        && segment.length > 0
                    {
                        let start = (segment.address - address) as usize;
                        let end = start + segment.length as usize;
                        self.posted.insert((block, start), (end, attempt, request.id));
                    }
                }
            }
            Entry::Touched(block, ref range) => {
                let before = self.posted.range((block, 0)..(block, range.end)).rev();
                let mut overlapping = before.take_while(|(_, (end, ..))| *end > range.start);
                let held = overlapping
                    .any(|(_, &(_, attempt, id))| world.can_touch(endpoint, attempt, id));
                ensure!(
                    !held,
                    "bytes {range:?} of {block:?} were touched while a device holds them"
                );
            }
            _ => {}
        }
        Ok(())
    }
}
