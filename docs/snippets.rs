//! What the examples share. It also has `cargo test` compile and run every Rust snippet in the
//! README and the manual.

mod choice;
pub mod pingpong;

pub use choice::Choice;

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        $(#[cfg(doctest)] #[doc = include_str!($path)] mod $name {})*
    };
}

pages! {
    architecture: "architecture.md",
    asynchronous: "async.md",
    atomics: "atomics.md",
    backends: "backends.md",
    calls: "calls.md",
    channels: "channels.md",
    command: "command.md",
    core_alone: "core-alone.md",
    deployment: "deployment.md",
    errors: "errors.md",
    fuzzing: "fuzzing.md",
    getting_started: "getting-started.md",
    keys: "keys.md",
    lab: "lab.md",
    lifecycle: "lifecycle.md",
    limits: "limits.md",
    memory: "memory.md",
    out_of_band: "out-of-band.md",
    pages: "pages.md",
    performance: "performance.md",
    raw_connections: "raw-connections.md",
    readme: "../README.md",
    scope: "scope.md",
    shared_queues: "shared-queues.md",
    states: "states.md",
    tcp: "tcp.md",
    test_quality: "test-quality.md",
    testing: "testing.md",
    tutorial_testing: "tutorial-testing.md",
    traces: "traces.md",
    verbs: "verbs.md",
    wire_protocol: "wire-protocol.md",
}
