//! The two kinds of line, as the writer and the reader share them.

use serde::{Deserialize, Serialize};
use verbatim_core::action::Action;
use verbatim_core::id::{ConnectionId, Ticket};
use verbatim_core::{EngineConfig, Event, Input, Refusal};

use crate::journal::Answer;
use crate::{Instant, Opcode};

pub(super) const FORMAT: &str = "verbatim-trace";

/// A trace's first line.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Header {
    pub(super) format: String,
    /// The version of the format.
    pub version: u64,
    /// The release of Verbatim that wrote it.
    pub release: String,
    /// What the endpoint was called, if anything.
    pub name: String,
    /// Whether payloads and private data were kept.
    pub payloads: bool,
    /// The engine's seed.
    pub seed: u64,
    /// The engine's settings.
    pub config: EngineConfig,
}

macro_rules! line {
    ($($field:ident: $type:ty,)*) => {
        /// Any later line. Which keys it has says what it is.
        #[derive(Default, Serialize, Deserialize)]
        pub(super) struct Line {
            pub n: u64,
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $field: Option<$type>,)*
        }
    };
}

line! {
    on: ConnectionId,
    time: Instant,
    input: Input<'static>,
    reply: Answer,
    refused: Refusal,
    ticket: Ticket,
    action: Action,
    event: Event,
    payload: Payload,
    note: String,
    end: End,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Payload {
    pub opcode: Opcode,
    #[serde(with = "hex::serde")]
    pub bytes: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct End {
    /// Whether every action and event had been taken from the engine.
    pub drained: bool,
}
