//! One channel, and the messages that go round on it.

use verbatim_rdma::backend::Backend;
use verbatim_rdma::channel::{ChannelConfig, Filter, Payload};
use verbatim_rdma::{Config, Connection, Endpoint, Event};

use super::report::{Report, Timeline};
use super::{Ping, pattern};
use crate::common::{
    Context, EventLoop, Failure, Request, Result, Route, Service, Timings, payload_for, scout,
};

const ECHO_TIMER: u64 = 0;
/// With its header, this fits the smallest MTU.
const SURELY_SMALL: u32 = 128;

pub struct Exchange<'a, B: Backend> {
    ping: &'a Ping,
    endpoint: EventLoop<B>,
    connection: Connection,
    timeline: Timeline,
    round_trips: Timings,
}

impl<'a, B: Backend> Exchange<'a, B> {
    pub fn run(ping: &'a Ping, mut endpoint: EventLoop<B>, route: Route) -> Result<Report> {
        let request = Request { service: Service::Echo, size: ping.size };
        let channel = ChannelConfig::new().message_limit(ping.size).close_timeout(ping.timeout);
        let config = Config::new().timeout(ping.timeout).channel(channel);
        let connection = endpoint.open(config.private_data(request.encode()))?;
        let timeline = Timeline::new(endpoint.now());
        let mut this = Self { ping, endpoint, connection, timeline, round_trips: Timings::new() };

        let result = this.converse(route);
        if let (Err(_), Ok(history)) = (&result, this.endpoint.history(connection)) {
            tracing::info!("the connection's last steps:\n{history}");
        }
        let Self { mut endpoint, mut timeline, round_trips, .. } = this;
        endpoint.finish(|endpoint, event| timeline.follow(&event, endpoint.now()));
        let (count, size, round_trip) = (ping.count, ping.size, round_trips.summary());
        Ok(Report { route, port: result?, states: timeline.into_states(), count, size, round_trip })
    }

    /// Returns the name of the port that it used.
    fn converse(&mut self, route: Route) -> Result<String> {
        self.endpoint.start(self.connection, route.target())?;
        self.timeline.started(self.endpoint.now());
        let mut payloads = self.connect(route)?;
        let port = self.port()?;
        for round in 1..=self.ping.count {
            payloads = self
                .echo(payloads, round)
                .map_err(|failure| self.look_into(failure, route))
                .context(format_args!("echo {round} from {}", route.address))?;
        }
        // Every echo is back, so nothing rests on how the close ends.
        if Endpoint::finish(&mut self.endpoint, self.connection).is_ok() {
            while !matches!(self.next()?, Event::Ended { .. }) {}
        }
        Ok(port)
    }

    /// The size may be why, even after some echoes: a channel's packets are short until it is busy.
    fn look_into(&mut self, failure: Failure, route: Route) -> Failure {
        if self.ping.size <= SURELY_SMALL {
            return failure;
        }
        let found = scout::gauge(&mut self.endpoint, route, self.ping.timeout);
        found.ok().flatten().unwrap_or(failure)
    }

    fn next(&mut self) -> Result<Event> {
        let event = self.endpoint.next()?.ok_or_else(Failure::interrupted)?;
        self.timeline.follow(&event, self.endpoint.now());
        Ok(event)
    }

    /// Returns one payload to send from, and one to receive into.
    fn connect(&mut self, route: Route) -> Result<[Payload; 2]> {
        loop {
            match self.next()? {
                Event::Ready { .. } => {
                    let payload = || payload_for(&self.endpoint, self.connection, self.ping.size);
                    match payload().and_then(|first| Ok([first, payload()?])) {
                        Err(error) if error.is_ended() => {}
                        payloads => return Ok(payloads?),
                    }
                }
                Event::Ended { cause, .. } => return Err(route.failure(cause)),
                _ => {}
            }
        }
    }

    fn port(&self) -> Result<String> {
        let used = self.endpoint.info(self.connection)?.attachment.unwrap_or_default();
        let device = self.endpoint.devices()?.into_iter().find(|device| device.id == used.device);
        let name = device.map_or_else(|| "a removed device".into(), |device| device.name);
        Ok(format!("{name}/{} ({})", used.port, used.transport))
    }

    fn echo(&mut self, [mut message, room]: [Payload; 2], round: u64) -> Result<[Payload; 2]> {
        let (size, timeout) = (self.ping.size as usize, self.ping.timeout);
        pattern::fill(message.as_mut_slice().unwrap_or_default(), round);

        let start = self.endpoint.now();
        self.endpoint.set_timer(ECHO_TIMER, start + timeout);
        let filter = Filter::tag(round).on(self.connection);
        let posted = (self.endpoint.receive_message(filter, room, 0))
            .and_then(|_| self.endpoint.send_message(self.connection, round, message, 0));
        match posted {
            Err(refused) if !refused.error().is_ended() => return Err(refused.into()),
            _ => {}
        }

        let mut back = [None, None];
        loop {
            match self.next()? {
                Event::Sent { payload, .. } => back[0] = Some(payload),
                Event::Received { result: Ok(_), payload, .. } => {
                    self.round_trips.record(self.endpoint.now().since(start));
                    pattern::check(payload.as_slice().unwrap_or_default(), size, round)?;
                    back[1] = Some(payload);
                }
                // An earlier round's timer can have been queued behind its echo.
                Event::Timer { .. } if self.endpoint.now() >= start + timeout => {
                    let remedy = "check the server and the network, or raise --timeout";
                    return Err(Failure::new(format_args!("no answer in {timeout:?}"), remedy));
                }
                Event::Ended { cause, .. } => return Err(cause.into()),
                _ => {}
            }
            if let [Some(message), Some(echo)] = back {
                return Ok([message, echo]);
            }
        }
    }
}
