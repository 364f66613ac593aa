//! rdma-core's `ibv_rc_pingpong`: a connection whose descriptors travel in someone else's format.
//!
//! Without a host it is the server. The two swap descriptors as text over TCP, and then take turns
//! to send. With `--mock`, both ends run on the mock.

#![forbid(unsafe_code)]

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use verbatim_docs::pingpong::{Line, Options, PATIENCE, Result, run};
use verbatim_rdma::backend::AnyBackend;
use verbatim_rdma::{Config, Endpoint, Event, Opcode, Target};

fn play(
    endpoint: &mut Endpoint<AnyBackend>,
    mut line: Line<'_>,
    options: &Options,
) -> Result<Instant> {
    let (is_client, config) = (line.is_client, Config::new().path(line.path()));
    let target = if is_client { Target::Offer } else { Target::Answer(line.read()?.into()) };
    let connection = endpoint.connect(target, config)?;

    let (mut payload, mut start) = (None, Instant::now());
    let (mut posted, mut sent, mut received) = (0, 0, 0);
    while sent.min(received) < options.iterations {
        match endpoint.wait(Some(PATIENCE)).ok_or("the peer has gone silent")? {
            Event::Setup { domain, .. } => {
                let pool = domain.pool(options.size.max(1), 4)?;
                let mut message = pool.allocate()?;
                message.resize(options.size, 0x7b)?;
                payload = Some(message.freeze());
                while let Ok(buffer) = pool.allocate() {
                    endpoint.receive(connection, buffer, 0)?;
                }
                endpoint.proceed(connection)?;
            }
            Event::Descriptor { descriptor, .. } => {
                line.write(&descriptor)?;
                // The server answers only once it can receive. Its own proof is the first message.
                if is_client {
                    endpoint.supply(connection, line.read()?)?;
                    endpoint.confirm(connection)?;
                }
                line.finish()?;
                start = Instant::now();
            }
            Event::Completed { opcode: Opcode::Send, result: Ok(_), .. } => sent += 1,
            Event::Completed { result: Ok(_), buffers, .. } => {
                received += 1;
                endpoint.receive(connection, buffers, 0)?;
            }
            Event::Ended { cause, .. } => return Err(cause.into()),
            _ => {}
        }
        // The client is one message ahead. A send that is posted early waits for `Ready`.
        if let Some(payload) = &payload
            && posted < options.iterations.min(received + u32::from(is_client))
        {
            endpoint.send(connection, payload.clone(), 0)?;
            posted += 1;
        }
    }
    Ok(start)
}

fn main() -> ExitCode {
    let result =
        run(&Options::parse(), play).inspect_err(|error| eprintln!("rc_pingpong: {error}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
