//! The values that a trace spells as text, because that is shorter and can be searched for.
//!
//! These spellings, like every serialised name in this crate, are part of the trace format.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::Ipv6Addr;

use serde::de::{Error, Unexpected};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::device::Gid;
use crate::id::{AttemptId, ConnectionId, ListenerId, Owner, SharedQueueId, Ticket};

pub(crate) use ::hex::serde as hex;

pub(crate) mod optional_hex {
    use super::{Deserialize, Deserializer, Error, Serialize, Serializer, String, Vec};

    pub fn serialize<S: Serializer>(bytes: &Option<Vec<u8>>, to: S) -> Result<S::Ok, S::Error> {
        bytes.as_ref().map(::hex::encode).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<u8>>, D::Error> {
        Option::<String>::deserialize(from)?.map(::hex::decode).transpose().map_err(Error::custom)
    }
}

/// Whether a field can be left out.
pub(crate) fn unset<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn slot_id<T>(text: &str, letter: char, new: fn(u32, u32) -> T) -> Option<T> {
    let (slot, generation) = text.strip_prefix(letter)?.split_once('.')?;
    Some(new(slot.parse().ok()?, generation.parse().ok()?))
}

fn shared_queue(text: &str) -> Option<SharedQueueId> {
    text.strip_prefix('q')?.parse().ok().map(SharedQueueId)
}

fn ticket(text: &str) -> Option<Ticket> {
    let (owner, step) = text.split_once('/')?;
    let owner = match owner {
        "engine" => Owner::Engine,
        "executor" => Owner::Executor,
        _ => (slot_id(owner, 'a', AttemptId::new).map(Owner::Attempt))
            .or_else(|| slot_id(owner, 'l', ListenerId::new).map(Owner::Listener))
            .or_else(|| shared_queue(owner).map(Owner::SharedQueue))?,
    };
    Some(Ticket { owner, step: step.parse().ok()? })
}

macro_rules! as_displayed {
    ($($type:ty, $example:literal, $parse:expr;)*) => {$(
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let (text, parse): (_, fn(&str) -> _) = (String::deserialize(from)?, $parse);
                parse(&text).ok_or_else(|| Error::invalid_value(Unexpected::Str(&text), &$example))
            }
        }
    )*};
}

as_displayed! {
    ConnectionId, "a connection such as c0.1", |text| slot_id(text, 'c', Self::new);
    AttemptId, "an attempt such as a0.1", |text| slot_id(text, 'a', Self::new);
    ListenerId, "a listener such as l0.1", |text| slot_id(text, 'l', Self::new);
    SharedQueueId, "a shared receive queue such as q0", shared_queue;
    Ticket, "a ticket such as a0.1/7", ticket;
    Gid, "a GID such as fe80::1", |text| Some(Self(text.parse::<Ipv6Addr>().ok()?.octets()));
}
