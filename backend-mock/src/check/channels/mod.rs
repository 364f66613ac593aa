//! The promises of channels. Delivery takes two ends to judge, so one checker sees all endpoints.

mod delivery;
mod flow;
mod operations;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use verbatim_core::Input;

use self::delivery::Inbox;
use self::flow::Flows;
use self::operations::Operations;
use super::{Breach, Checked, Output, Promise, Turn};
use crate::world::{EndpointId, World};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(crate) struct Channels {
    ends: BTreeMap<EndpointId, (Operations, Inbox)>,
    flows: Flows,
}

impl Channels {
    /// Judges what `checked` has just made of `input`.
    pub fn check(
        &mut self,
        checked: &Checked,
        input: &Input<'_>,
        output: &Output,
        world: &World,
    ) -> Result<(), Breach> {
        let Checked { engine, endpoint, names, .. } = checked;
        let turn = Turn { input, output, engine, world, endpoint: *endpoint, names };
        let blame =
            |promise: Promise| move |detail| promise.broken(format!("{endpoint}: {detail}"));
        let (operations, inbox) = self.ends.entry(*endpoint).or_default();
        operations.check_memory(&turn).map_err(blame(Promise::Buffers))?;
        operations.check(&turn).map_err(blame(Promise::Operations))?;
        inbox.check(&turn, &mut self.flows).map_err(blame(Promise::Delivery))
    }
}

/// The input for the channels, unless it is another or was refused.
fn call<'a>(turn: &'a Turn<'_>) -> Option<&'a verbatim_core::channel::Input<'a>> {
    if let Input::Channel(call) = turn.accepted()? { Some(call) } else { None }
}
