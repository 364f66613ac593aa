//! What is compared with what.

use crate::programs::Program::{self, *};
use crate::statistics::Target::{self, AtLeast, AtMost};

pub struct Row {
    pub name: &'static str,
    pub ours: Program,
    /// Several only for a rate, where the highest counts.
    pub rivals: &'static [Program],
    pub target: Target,
}

const fn row(name: &'static str, ours: Program, rivals: &'static [Program], target: Target) -> Row {
    Row { name, ours, rivals, target }
}

pub const ROWS: &[Row] = &[
    row("raw, 64 B half round trip", RawLatency, &[SendLat], AtMost(1.05)),
    row("raw, 64 B messages", RawRate, &[SendBw1, SendBw16, SendBw64], AtLeast(0.95)),
    row("raw, 1 MiB write", RawWrite, &[WriteBw], AtLeast(0.95)),
    row("raw, 1 MiB read", RawRead, &[ReadBw], AtLeast(0.95)),
    row("tagged, 1 MiB", TaggedBandwidth, &[ReadBw], AtLeast(0.85)),
    row("tagged, 1 MiB", TaggedBandwidth, &[UcxBandwidth], Target::None),
    row("tagged, 64 B half round trip", TaggedLatency, &[UcxLatency], AtMost(0.9)),
    row("tagged, 64 B messages", TaggedRate, &[UcxRate], AtLeast(3.0)),
    row("1,024 pages of 64 KiB, written", PagesWrite, &[WritePages], AtLeast(0.9)),
    row("1,024 pages of 64 KiB, read", PagesRead, &[ReadPages], AtLeast(0.9)),
    row("200 connects at once", RawConnect, &[CmTime], AtLeast(0.9)),
];

/// For the TCP backend.
pub const LOOPBACK_ROWS: &[Row] = &[
    row("tagged, 64 B half round trip", TaggedLatency, &[UcxLatency], AtMost(0.9)),
    row("tagged, 64 B half round trip", TaggedLatency, &[SocketLatency], AtMost(1.15)),
    row("tagged, 64 B messages", TaggedRate, &[UcxRate], AtLeast(5.0)),
    row("tagged, 1 MiB", TaggedBandwidth, &[UcxBandwidth], AtLeast(1.0)),
    row("tagged, 1 MiB", TaggedBandwidth, &[SocketBandwidth], AtLeast(0.85)),
    row("raw, 1 MiB write", RawWrite, &[UcxWrite], AtLeast(1.0)),
    row("raw, 1 MiB write", RawWrite, &[SocketBandwidth], AtLeast(0.85)),
    row("raw, 1 MiB read", RawRead, &[UcxRead], AtLeast(1.0)),
    row("raw, 1 MiB read", RawRead, &[SocketBandwidth], AtLeast(0.85)),
];
