//! The same inputs give the same outputs.
//!
//! An endpoint's journal is fed to a second, fresh engine. That engine is also the one that the
//! other checkers watch, since it can be emptied after every input. `handover` and `packets` read
//! the journal itself.

use std::collections::VecDeque;

use verbatim_core::Event;
use verbatim_core::action::Action;
use verbatim_core::channel::NoMemory;
use verbatim_core::id::Ticket;
use verbatim_rdma::journal::Entry;

use super::handover::Handover;
use super::packets::Packets;
use super::{Breach, Channels, Checked, Promise};
use crate::world::World;

#[derive(Debug)]
pub(crate) struct Shadow {
    pub checked: Checked,
    /// What the endpoint has yet to take from its own engine.
    actions: VecDeque<(Ticket, Action)>,
    events: VecDeque<Event>,
    handover: Handover,
    packets: Packets,
}

impl Shadow {
    pub fn new(checked: Checked) -> Self {
        let (actions, events, handover, packets) = Default::default();
        Self { checked, actions, events, handover, packets }
    }

    pub fn follow(
        &mut self,
        entry: &Entry,
        world: &World,
        channels: &mut Channels,
    ) -> Result<(), Breach> {
        let differs = |instead: &dyn std::fmt::Debug| {
            Err(Promise::Determinism
                .broken(format!("a fresh engine gave {instead:?} for {entry:?}")))
        };
        let endpoint = self.checked.endpoint;
        let blame =
            |promise: Promise| move |detail| promise.broken(format!("{endpoint}: {detail}"));
        self.handover.check(entry).map_err(blame(Promise::Operations))?;
        self.packets.check(entry, endpoint, world).map_err(blame(Promise::Buffers))?;
        match entry {
            Entry::Input(input, reply) => {
                let output = self.checked.handle(input, &mut NoMemory, world, |_, _| {})?;
                channels.check(&self.checked, input, &output, world)?;
                self.actions.extend(output.actions);
                self.events.extend(output.events);
                if output.reply == *reply { Ok(()) } else { differs(&output.reply) }
            }
            Entry::Action(ticket, action) => match self.actions.pop_front() {
                Some(ours) if (&ours.0, &ours.1) == (ticket, action) => Ok(()),
                ours => differs(&ours),
            },
            Entry::Event(event) => match self.events.pop_front() {
                Some(ours) if ours == *event => Ok(()),
                ours => differs(&ours),
            },
            _ => Ok(()),
        }
    }
}
