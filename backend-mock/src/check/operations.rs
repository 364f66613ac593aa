//! Each accepted operation and exposure has exactly one final event, before `Released`.

use std::collections::BTreeMap;

use verbatim_core::id::ConnectionId;
use verbatim_core::{Event, Input};

use super::shared::Shared;
use super::{Turn, Verdict, ensure};

/// How many are open, by connection, whether it is an exposure, and context.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Operations(BTreeMap<(ConnectionId, bool, u64), u32>);

impl Operations {
    pub fn check(&mut self, turn: &Turn<'_>, shared: &Shared) -> Verdict {
        match turn.accepted() {
            Some(&Input::Post { connection, context, .. }) => {
                self.open((connection, false, context))
            }
            Some(&Input::Expose { connection, context, .. }) => {
                self.open((connection, true, context))
            }
            _ => {}
        }
        for event in &turn.output.events {
            let (name, last) = match *event {
                Event::Completed { context, .. } if shared.has(context) => continue,
                Event::Completed { connection, context, .. } => {
                    ((connection, false, context), true)
                }
                Event::Interrupted { connection, context, .. } => {
                    ((connection, false, context), false)
                }
                Event::Revoked { connection, context, .. } => ((connection, true, context), true),
                Event::Exposed { connection, context, .. }
                | Event::Invalidated { connection, context } => {
                    ((connection, true, context), false)
                }
                Event::Released { connection, .. } => {
                    let left = self.0.range((connection, false, 0)..=(connection, true, u64::MAX));
                    let left = left.count();
                    ensure!(left == 0, "{connection} was released with {left} operations open");
                    continue;
                }
                _ => continue,
            };
            let Some(open) = self.0.get_mut(&name) else {
                return Err(format!("{event:?} is about no open operation"));
            };
            *open -= u32::from(last);
            if *open == 0 {
                self.0.remove(&name);
            }
        }
        Ok(())
    }

    fn open(&mut self, name: (ConnectionId, bool, u64)) {
        *self.0.entry(name).or_default() += 1;
    }
}
