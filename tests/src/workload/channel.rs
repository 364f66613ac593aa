//! Tagged messages and the byte stream on channels.

use std::io::{Read, Write};

use verbatim_rdma::channel::{ChannelConfig, Filter, Payload, Received};
use verbatim_rdma::{CancelToken, Config, Event};

use super::{End, Workload, connect, unexpected};

const SIZE: usize = 8;

fn channels(count: usize, config: ChannelConfig) -> (End, End) {
    connect(count, &Config::new().channel(config))
}

/// Has a first burst go through, after which the channel's packets are long, as they are under load.
fn warm_up(sender: &mut End, receiver: &mut End) {
    for _ in 0..4 {
        sender.endpoint.send_copy(sender.connections[0], u64::MAX, &[0; 4000]).unwrap();
        receiver.endpoint.receive_vec(Filter::tag(u64::MAX), 0).unwrap();
        let mut turns =
            (0..100).map(|_| sender.endpoint.poll_busy().or(receiver.endpoint.poll_busy()));
        assert!(matches!(turns.by_ref().flatten().next(), Some(Event::Received { .. })));
        assert!(turns.flatten().next().is_none());
    }
}

/// Batches of 8-byte messages. A unit is one message at both ends: sent, matched and received.
#[derive(Debug)]
pub struct Tagged {
    sender: End,
    receiver: End,
    batch: u64,
    /// How many receives are always posted, each with a tag of its own.
    posted: u64,
    rounds: u64,
    /// Whose turn it is among the channels.
    turn: usize,
    token: Option<CancelToken>,
}

impl Tagged {
    /// Each round sends `batch` messages on the next of `count` channels, for `posted` receives.
    pub fn new(count: usize, batch: u64, posted: u64) -> Self {
        // Thousands of channels with packets of the default size would only fill the memory.
        let config = ChannelConfig::new().packet_size(if count > 1 { 256 } else { 4096 });
        let (mut sender, mut receiver) = channels(count, config);
        if batch > 1 {
            warm_up(&mut sender, &mut receiver);
        }
        for tag in 0..posted {
            let buffer = Vec::with_capacity(SIZE);
            receiver.endpoint.receive_message(Filter::tag(tag), buffer, 0).unwrap();
        }
        Self { sender, receiver, batch, posted, rounds: 0, turn: 0, token: None }
    }

    /// The same, while a receive for another tag has a token and a deadline.
    pub fn beside_a_guarded_operation(mut self) -> Self {
        let waiting = self.receiver.endpoint.receive_vec(Filter::tag(u64::MAX), 0).unwrap();
        self.token = Some(self.receiver.guard(waiting));
        self
    }
}

impl Workload for Tagged {
    fn round(&mut self) -> u64 {
        let (sender, receiver) = (&mut self.sender.endpoint, &mut self.receiver.endpoint);
        self.turn = (self.turn + 1) % self.sender.connections.len();
        let channel = self.sender.connections[self.turn];
        // With receives to spare, the tags come in an order that has nothing to do with theirs.
        self.rounds += 1;
        let dice = self.rounds.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let first = dice % (self.posted - self.batch + 1);
        for tag in first..first + self.batch {
            if let Err(error) = sender.send_copy(channel, tag, &[7; SIZE]) {
                unexpected(error);
            }
        }
        if let Some(event) = sender.poll_busy() {
            unexpected(event);
        }
        for _ in 0..self.batch {
            match receiver.poll_busy() {
                Some(Event::Received { result: Ok(it), payload: Payload::Heap(bytes), .. }) => {
                    assert!(bytes.len() == SIZE);
                    if let Err(error) = receiver.receive_message(Filter::tag(it.tag()), bytes, 0) {
                        unexpected(error);
                    }
                }
                other => unexpected(other),
            }
        }
        receiver.flush();
        self.batch
    }
}

/// The same as [`Tagged`], through the calls that send, receive and poll many at once.
#[derive(Debug)]
pub struct TaggedBatches {
    pair: Tagged,
    messages: Vec<(u64, [u8; SIZE])>,
    received: Vec<Received>,
}

impl TaggedBatches {
    /// Each round sends `batch` messages on one channel.
    pub fn new(batch: u64) -> Self {
        let messages = (0..batch).map(|tag| (tag, [7; SIZE])).collect();
        Self { pair: Tagged::new(1, batch, batch), messages, received: Vec::new() }
    }
}

impl Workload for TaggedBatches {
    fn round(&mut self) -> u64 {
        let Self { pair: Tagged { sender, receiver, batch, .. }, messages, received } = self;
        sender.endpoint.send_copies(sender.connections[0], messages).unwrap();
        if let Some(event) =
            sender.endpoint.poll_busy().or(receiver.endpoint.poll_received(received))
        {
            unexpected(event);
        }
        assert!(received.len() == messages.len() && received[0].payload.len() == SIZE);
        let again = |it: Received| (Filter::tag(it.envelope.tag()), it.payload, it.context);
        receiver.endpoint.receive_messages(received.drain(..).map(again)).unwrap();
        receiver.endpoint.flush();
        *batch
    }
}

/// Writes of 1,000 bytes to a stream. A unit is one write, and the read that takes it.
#[derive(Debug)]
pub struct Streamed {
    writer: End,
    reader: End,
}

impl Streamed {
    /// On one channel with the default settings.
    pub fn new() -> Self {
        let (mut writer, mut reader) = channels(1, ChannelConfig::new());
        warm_up(&mut writer, &mut reader);
        Self { writer, reader }
    }
}

impl Default for Streamed {
    fn default() -> Self {
        Self::new()
    }
}

impl Workload for Streamed {
    fn round(&mut self) -> u64 {
        const WRITES: u64 = 4;
        let (Self { writer, reader }, mut bytes) = (self, [7; 1000]);
        for _ in 0..WRITES {
            writer.endpoint.stream(writer.connections[0]).write_all(&bytes).unwrap();
        }
        for end in [&mut *writer, &mut *reader] {
            match end.endpoint.poll_busy() {
                None | Some(Event::Readable { .. }) => {}
                other => unexpected(other),
            }
        }
        for _ in 0..WRITES {
            bytes[999] = 0;
            reader.endpoint.stream(reader.connections[0]).read_exact(&mut bytes).unwrap();
            assert!(bytes[999] == 7);
        }
        reader.endpoint.flush();
        WRITES
    }
}
