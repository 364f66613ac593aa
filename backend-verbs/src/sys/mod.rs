//! The part of libibverbs and librdmacm that this crate calls, loaded at run time.
//!
//! Nothing here needs a header or a library at build time, so one binary starts on any Linux host.
//! The price is that the declarations are ours to keep right: each is made through a macro that
//! also lists it for `layout`, the test that holds them against the system's headers.
//!
//! Values from C are integers, never Rust enums: a newer library may hand us one we do not know.
#![allow(non_camel_case_types)]

#[macro_use]
mod declare;
mod cm;
mod constants;
mod dma_buf;
mod inline;
#[cfg(test)]
mod layout;
mod library;
mod mlx5;
mod verbs;

pub(crate) use self::{cm::*, constants::*, dma_buf::*, inline::*, library::*, mlx5::*, verbs::*};
