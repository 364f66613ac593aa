//! Many channels on one endpoint, and one that floods it. These run on any backend.

use std::net::SocketAddr;
use std::time::Duration;

use verbatim_rdma::backend::Backend;
use verbatim_rdma::channel::{ChannelConfig, Filter};
use verbatim_rdma::conformance::rig::{Checked, Rig, pattern};
use verbatim_rdma::{
    Cause, Config, Connection, Endpoint, EndpointConfig, Event, ListenConfig, RejectReason,
};

/// The nodes of the rig.
pub const SERVER: usize = 0;
/// The one with all the other ends.
pub const CLIENT: usize = 1;

/// The server takes messages with this tag and does not answer. It sends all others back.
const FLOOD: u64 = u64::MAX;
/// How many connects or echoes are under way at once.
const WAVE: usize = 100;

/// An echo server, and a client's channels to it.
#[allow(missing_debug_implementations, reason = "a rig has none")]
pub struct Crowd<B: Backend> {
    /// Both endpoints.
    pub rig: Rig<B>,
    /// The client's ends.
    pub channels: Vec<Connection>,
    address: SocketAddr,
    config: Config,
    /// How many messages of a flood the server has taken.
    flooded: u64,
}

impl<B: Backend> Crowd<B> {
    /// Connects `count` channels to a server that takes no more than that.
    pub fn new(
        mut rig: Rig<B>,
        [server, client]: [B; 2],
        address: SocketAddr,
        count: usize,
        channel: ChannelConfig,
    ) -> Checked<Self> {
        rig.patience = Duration::from_secs(120);
        rig.add(Endpoint::with_config(
            server,
            EndpointConfig::new().max_connections(count as u32),
        )?)?;
        rig.add(Endpoint::new(client)?)?;
        let address = rig.listen(SERVER, address, ListenConfig::new().timeout(rig.patience))?;
        for _ in 0..WAVE {
            rig[SERVER].receive_message(Filter::ANY, Vec::with_capacity(1000), 0)?;
        }
        let config = Config::new().channel(channel).timeout(rig.patience);
        let mut crowd = Self { rig, channels: Vec::new(), address, config, flooded: 0 };
        while crowd.channels.len() < count {
            let wave = WAVE.min(count - crowd.channels.len());
            for _ in 0..wave {
                crowd.channels.push(crowd.rig[CLIENT].connect(address, crowd.config.clone())?);
            }
            for _ in 0..wave {
                let event = crowd.next(None)?;
                assert!(matches!(event, Event::Ready { .. }), "{event:?}");
            }
        }
        Ok(crowd)
    }

    /// Runs the server, and keeps `flooder` full, until the client has an event.
    fn next(&mut self, flooder: Option<Connection>) -> Checked<Event> {
        loop {
            let inboxes = |rig: &mut Rig<B>| rig.inboxes.iter().any(|inbox| !inbox.is_empty());
            if let Some(flooder) = flooder {
                while self.rig[CLIENT].send_copy(flooder, FLOOD, &[0; 64]).is_ok() {}
            }
            self.rig.run_until("an event", inboxes)?;
            while let Some(event) = self.rig.inboxes[SERVER].pop_front() {
                self.serve(event)?;
            }
            match self.rig.inboxes[CLIENT].pop_front() {
                None | Some(Event::Writable { .. } | Event::Readable { .. }) => {}
                Some(event) => return Ok(event),
            }
        }
    }

    fn serve(&mut self, event: Event) -> Checked {
        let server = &mut self.rig[SERVER];
        match event {
            // A request that does not fit comes back, and is rejected as busy when it is dropped.
            Event::Incoming(request) => drop(server.accept(request, self.config.clone())),
            Event::Received { result, payload, .. } => {
                let (envelope, bytes) = (result?, payload.into_vec());
                match envelope.tag() {
                    FLOOD => self.flooded += 1,
                    tag => _ = server.send_copy(envelope.connection(), tag, &bytes)?,
                }
                server.receive_message(Filter::ANY, bytes, 0)?;
            }
            Event::Ended { cause, .. } => return Err(cause.into()),
            _ => {}
        }
        Ok(())
    }

    /// Sends each channel's number on it, and checks what comes back.
    fn echo(&mut self, channels: &[Connection], flooder: Option<Connection>) -> Checked {
        let bytes = |channel: Connection| channel.id().slot().to_be_bytes();
        for &channel in channels {
            let client = &mut self.rig[CLIENT];
            client.receive_message(Filter::tag(1).on(channel), Vec::with_capacity(64), 0)?;
            client.send_copy(channel, 1, &bytes(channel))?;
        }
        for _ in channels {
            match self.next(flooder)? {
                Event::Received { result: Ok(it), payload, .. } => {
                    assert_eq!(payload.into_vec(), bytes(it.connection()));
                }
                other => panic!("{other:?}"),
            }
        }
        Ok(())
    }

    /// One echo on every channel.
    pub fn echo_on_all(&mut self) -> Checked {
        self.channels.clone().chunks(WAVE).try_for_each(|wave| self.echo(wave, None))
    }

    /// Has every channel send more than its idle window holds, all at once, and checks each byte.
    ///
    /// A channel never retries a send that finds no receive, so that would end it.
    pub fn burst(&mut self) -> Checked {
        const MESSAGES: u64 = 3;
        let bytes = |channel: Connection, turn| pattern(1000, channel.id().slot() as u64 + turn);
        for &channel in &self.channels {
            for turn in 0..MESSAGES {
                let client = &mut self.rig[CLIENT];
                client.receive_message(Filter::ANY.on(channel), Vec::with_capacity(1000), turn)?;
                client.send_copy(channel, turn, &bytes(channel, turn))?;
            }
        }
        for _ in 0..self.channels.len() as u64 * MESSAGES {
            match self.next(None)? {
                Event::Received { context, result: Ok(it), payload, .. } => {
                    assert_eq!(payload.into_vec(), bytes(it.connection(), context));
                }
                other => panic!("{other:?}"),
            }
        }
        Ok(())
    }

    /// Checks that one more connect is rejected as busy.
    pub fn overfill(&mut self) -> Checked {
        let extra = self.rig[CLIENT].connect(self.address, self.config.clone())?;
        match self.next(None)? {
            Event::Ended { connection, cause: Cause::Rejected { reason, .. }, .. } => {
                assert_eq!((connection, reason), (extra, RejectReason::Busy));
            }
            other => panic!("{other:?}"),
        }
        let event = self.next(None)?;
        assert!(matches!(event, Event::Released { .. }), "{event:?}");
        Ok(())
    }

    /// Floods the first channel, while the others echo until `messages` of the flood have arrived.
    ///
    /// Gives the most that arrived during one round of echoes.
    pub fn flood(&mut self, messages: u64) -> Checked<u64> {
        let (channels, mut most) = (self.channels.clone(), 0);
        while self.flooded < messages {
            let before = self.flooded;
            self.echo(&channels[1..], Some(channels[0]))?;
            most = most.max(self.flooded - before);
        }
        Ok(most)
    }
}
