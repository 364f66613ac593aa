//! `Ready` comes only once the peer's queue pair has reached RTR, or the user has said so.
//!
//! That it never follows a close is part of the lifecycle: a close ends the attempt at once.

use std::collections::BTreeSet;

use verbatim_core::id::ConnectionId;
use verbatim_core::{Event, Input};

use super::{Turn, Verdict, ensure};

/// The connections whose users have vouched for the peer.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Readiness(BTreeSet<ConnectionId>);

impl Readiness {
    pub fn check(&mut self, turn: &Turn<'_>) -> Verdict {
        if let Some(Input::Confirm { connection }) = turn.accepted()
            && turn.attempt(*connection).is_some()
        {
            self.0.insert(*connection);
        }
        for event in &turn.output.events {
            match *event {
                Event::Ready { connection } => {
                    let attempt = turn.attempt(connection);
                    let proved =
                        attempt.is_some_and(|it| turn.world.peer_was_ready(turn.endpoint, it));
                    let vouched = self.0.contains(&connection);
                    ensure!(
                        proved || vouched,
                        "{connection} is Ready, but its peer cannot receive"
                    );
                }
                Event::Released { connection, .. } => drop(self.0.remove(&connection)),
                _ => {}
            }
        }
        Ok(())
    }
}
