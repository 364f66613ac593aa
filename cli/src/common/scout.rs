//! Short connections to a `verbatim serve` that find something out about the way there.

use std::net::SocketAddr;
use std::time::Duration;

use verbatim_rdma::backend::Backend;
use verbatim_rdma::{Config, Connection, Event, Opcode};

use super::{EventLoop, Failure, Request, Result, Route, Service};
use crate::serve::bench::{IDLE, filled};

const TIMER: u64 = u64::MAX;
/// Every RDMA MTU, and one more for iWARP's jumbo frames.
const SIZES: [u32; 6] = [256, 512, 1024, 2048, 4096, 8192];
/// Somewhat more than a queue pair's retries take.
const ECHO_TIMEOUT: Duration = Duration::from_secs(3);

/// `route`, to the first of `addresses` at which the server answers.
pub fn find<B: Backend>(
    endpoint: &mut EventLoop<B>,
    route: Route,
    addresses: &[SocketAddr],
    timeout: Duration,
) -> Result<Route> {
    let request = Request { service: Service::RawIdle, size: 0 };
    let config = IDLE.timeout(timeout).private_data(request.encode());
    let (started, mut failure) = (endpoint.now(), None::<Failure>);
    let connection = endpoint.connect(route.to_any(addresses), config)?;
    let mut routes = addresses.iter().map(|address| route.to(*address)).peekable();
    while let Some(&route) = routes.peek() {
        match next_of(endpoint, connection)? {
            Event::Setup { .. } => endpoint.proceed(connection)?,
            Event::Ready { .. } => {
                endpoint.clear_timer(TIMER);
                endpoint.remove(connection)?;
                return Ok(route);
            }
            Event::Ended { cause, retrying, .. } => {
                // A cause that time could cure is that of the address that was meant.
                let (meant, this) = (cause.is_retryable(), route.failure(cause));
                failure = Some(match failure {
                    Some(earlier) => earlier.and(this, meant),
                    None => this,
                });
                if !retrying {
                    break;
                }
                routes.next();
                endpoint.set_timer(TIMER, started + timeout);
            }
            // The next attempt waits for the release of the last, which a blocked call holds up.
            Event::Timer { .. } if endpoint.info(connection)?.peer != Some(route.address) => break,
            _ => {}
        }
    }
    endpoint.clear_timer(TIMER);
    endpoint.remove(connection)?;
    Err(failure.unwrap_or_else(Failure::interrupted))
}

/// What is wrong, if the path carries small packets and not large ones.
pub fn gauge<B: Backend>(
    endpoint: &mut EventLoop<B>,
    route: Route,
    timeout: Duration,
) -> Result<Option<Failure>> {
    let mut passed = None;
    for size in SIZES {
        if echoes(endpoint, route, size, timeout)? {
            passed = Some(size);
            continue;
        }
        // The server may have died meanwhile.
        let Some(passed) = passed else { break };
        if !echoes(endpoint, route, passed, timeout)? {
            break;
        }
        let cause = format!(
            "the path to {} carries packets of {passed} bytes, but drops those of {size}",
            route.address
        );
        let mtu = if passed == 1024 { 1500 } else { passed + 128 };
        let remedy = format!(
            "give both interfaces and every switch between them the same MTU; on Ethernet, \
             `ip link set INTERFACE mtu {mtu}` on both hosts fits this path"
        );
        return Ok(Some(Failure::new(cause, remedy)));
    }
    Ok(None)
}

/// Whether a new connection gets one message of exactly `size` bytes there and back.
fn echoes<B: Backend>(
    endpoint: &mut EventLoop<B>,
    route: Route,
    size: u32,
    timeout: Duration,
) -> Result<bool> {
    let request = Request { service: Service::RawEcho, size };
    let config: Config = IDLE.timeout(timeout).private_data(request.encode());
    let connection = endpoint.connect(route.target(), config)?;
    let mut limit = None;
    let echoed = loop {
        match next_of(endpoint, connection)? {
            Event::Setup { domain, .. } => {
                let (room, message) =
                    (domain.allocate(size as usize)?, filled(&domain, size as usize)?);
                let posted = (endpoint.receive(connection, room, 0))
                    .and_then(|_| endpoint.send(connection, message, 0));
                match posted {
                    Err(refused) if !refused.error().is_ended() => return Err(refused.into()),
                    _ => endpoint.proceed(connection)?,
                }
            }
            Event::Ready { .. } => {
                let at = *limit.insert(endpoint.now() + ECHO_TIMEOUT);
                endpoint.set_timer(TIMER, at);
            }
            Event::Completed { opcode: Opcode::Receive, result: Ok(_), .. } => break true,
            Event::Timer { .. } if limit.is_some_and(|limit| endpoint.now() >= limit) => {
                break false;
            }
            Event::Ended { .. } => break false,
            _ => {}
        }
    };
    endpoint.clear_timer(TIMER);
    endpoint.remove(connection)?;
    Ok(echoed)
}

/// The next event that is not about another connection.
fn next_of<B: Backend>(endpoint: &mut EventLoop<B>, connection: Connection) -> Result<Event> {
    loop {
        let event = endpoint.next()?.ok_or_else(Failure::interrupted)?;
        if event.connection().is_none_or(|it| it == connection) {
            return Ok(event);
        }
    }
}
