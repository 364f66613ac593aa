//! rdma-core's `ibv_srq_pingpong`: sixteen connections that receive from one shared queue.
//!
//! Without a host it is the server. With `--mock`, both ends run on the mock.

#![forbid(unsafe_code)]

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use verbatim_docs::pingpong::{Line, Options, PATIENCE, Result, run};
use verbatim_rdma::backend::AnyBackend;
use verbatim_rdma::{Config, Descriptor, Endpoint, Event, Opcode, SharedQueueConfig, Target};

const CONNECTIONS: usize = 16;
/// Each side sends this many descriptors, and leaves those that it has no use for at zero.
const DESCRIPTORS: usize = 256;
const RECEIVES: u32 = 128;

fn read_all(line: &mut Line<'_>) -> Result<Vec<Descriptor>> {
    let mut all = (0..DESCRIPTORS).map(|_| line.read()).collect::<Result<Vec<_>>>()?;
    all.truncate(CONNECTIONS);
    Ok(all)
}

fn play(
    endpoint: &mut Endpoint<AnyBackend>,
    mut line: Line<'_>,
    options: &Options,
) -> Result<Instant> {
    let device = endpoint.devices()?.into_iter().next().ok_or("there is no device")?;
    let domain = endpoint.new_domain(device.id)?;
    let shape = SharedQueueConfig::new().depth(RECEIVES).low_water(RECEIVES / 2);
    let queue = endpoint.shared_queue(&domain, shape)?;
    let mut message = domain.allocate(options.size.max(1))?;
    message.resize(options.size, 0x7b)?;
    let (message, pool) = (message.freeze(), domain.pool(options.size.max(1), RECEIVES as usize)?);
    let refill = |endpoint: &mut Endpoint<_>| {
        std::iter::from_fn(|| pool.allocate().ok())
            .try_for_each(|it| endpoint.receive_shared(queue, it, 0))
    };
    refill(endpoint)?;

    let config = Config::new().shared_queue(queue).path(line.path().device(&device.name));
    let targets = match line.is_client {
        true => vec![Target::Offer; CONNECTIONS],
        false => read_all(&mut line)?.into_iter().map(|it| Target::Answer(it.into())).collect(),
    };
    let connections = targets.into_iter().map(|target| endpoint.connect(target, config.clone()));
    let connections = connections.collect::<std::result::Result<Vec<_>, _>>()?;

    let mut own = std::collections::BTreeMap::new();
    while own.len() < CONNECTIONS {
        match endpoint.wait(Some(PATIENCE)).ok_or("the device has gone silent")? {
            Event::Setup { connection, .. } => endpoint.proceed(connection)?,
            Event::Descriptor { connection, descriptor, .. } => {
                _ = own.insert(connection, descriptor)
            }
            Event::Ended { cause, .. } => return Err(cause.into()),
            _ => {}
        }
    }
    connections.iter().try_for_each(|connection| line.write(&own[connection]))?;
    (CONNECTIONS..DESCRIPTORS).try_for_each(|_| line.write(&Descriptor::new(0, 0)))?;
    let (mut posted, mut sent, mut received) = (0, 0, 0);
    if line.is_client {
        for (&connection, peer) in connections.iter().zip(read_all(&mut line)?) {
            endpoint.supply(connection, peer)?;
            endpoint.confirm(connection)?;
            if posted < options.iterations {
                endpoint.send(connection, message.clone(), 0)?;
                posted += 1;
            }
        }
    }
    line.finish()?;

    let start = Instant::now();
    while sent.min(received) < options.iterations {
        match endpoint.wait(Some(PATIENCE)).ok_or("the peer has gone silent")? {
            Event::Completed { opcode: Opcode::Send, result: Ok(_), .. } => sent += 1,
            // The buffer is dropped, and so goes back to the pool.
            Event::Completed { connection, result: Ok(_), .. } => {
                received += 1;
                if posted < options.iterations {
                    endpoint.send(connection, message.clone(), 0)?;
                    posted += 1;
                }
            }
            Event::LowWater { .. } => refill(endpoint)?,
            Event::Ended { cause, .. } => return Err(cause.into()),
            _ => {}
        }
    }
    Ok(start)
}

fn main() -> ExitCode {
    let result =
        run(&Options::parse(), play).inspect_err(|error| eprintln!("srq_pingpong: {error}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
