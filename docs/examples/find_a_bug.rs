//! A client with a lifecycle bug, the simulation that finds it, and the fix. See
//! `docs/tutorial-testing.md`.
//!
//! `find_a_bug` shows the failure and exits 1. `find_a_bug fixed` passes.

#![forbid(unsafe_code)]

use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;
use std::time::Duration;

use verbatim_mock::Profile;
use verbatim_mock::sim::{Node, Program, ProgramResult, Simulation, Trouble};
use verbatim_rdma::backend::Backend;
use verbatim_rdma::{Cause, Config, Connection, Endpoint, Event, ListenConfig, Opcode};

const PORT: u16 = 7471;
const PATIENCE: Duration = Duration::from_secs(2);

/// Asks a server for a greeting. If none comes in time, it asks again on a new connection.
struct Client {
    server: SocketAddr,
    fixed: bool,
    connection: Option<Connection>,
    answered: bool,
}

impl Client {
    fn ask(&mut self, endpoint: &mut Endpoint<impl Backend>) -> ProgramResult {
        if let Some(old) = self.connection.take() {
            endpoint.remove(old)?;
        }
        self.connection = Some(endpoint.connect(self.server, Config::new())?);
        endpoint.set_timer(0, endpoint.now() + PATIENCE);
        Ok(())
    }

    fn handle(&mut self, endpoint: &mut Endpoint<impl Backend>, event: Event) -> ProgramResult {
        // The fix: an event of a connection that has been given up says nothing about this one.
        if self.fixed && event.connection().is_some_and(|it| Some(it) != self.connection) {
            return Ok(());
        }
        match event {
            Event::Setup { connection, domain, .. } => {
                // These are refused only if the connection has ended, and then `Ended` follows.
                let _ = endpoint.receive(connection, domain.allocate(64)?, 0);
                let _ = endpoint.send(connection, domain.allocate(1)?, 0);
                endpoint.proceed(connection)?;
            }
            Event::Completed { connection, opcode: Opcode::Receive, result: Ok(_), .. } => {
                self.answered = true;
                endpoint.close(connection)?;
            }
            // This side closed it, so there is nothing more to wait for.
            Event::Ended { cause: Cause::Closed, .. } => endpoint.clear_timer(0),
            Event::Timer { .. } => self.ask(endpoint)?,
            _ => {}
        }
        Ok(())
    }
}

impl Program for Client {
    fn start(&mut self, node: &mut Node) -> ProgramResult {
        self.ask(node)
    }

    fn event(&mut self, node: &mut Node, event: Event) -> ProgramResult {
        self.handle(node, event)
    }

    fn is_finished(&self) -> bool {
        self.answered
    }
}

/// Answers each request with a greeting.
struct Server;

impl Program for Server {
    fn start(&mut self, node: &mut Node) -> ProgramResult {
        node.listen((Ipv4Addr::UNSPECIFIED, PORT).into(), ListenConfig::new())?;
        Ok(())
    }

    fn event(&mut self, node: &mut Node, event: Event) -> ProgramResult {
        match event {
            Event::Incoming(request) => _ = node.accept(request, Config::new())?,
            Event::Setup { connection, domain, .. } => {
                let _ = node.receive(connection, domain.allocate(64)?, 0);
                node.proceed(connection)?;
            }
            Event::Completed {
                connection,
                opcode: Opcode::Receive,
                result: Ok(_),
                buffers,
                ..
            } => {
                let mut buffer = buffers.into_buffer().ok_or("no buffer")?;
                buffer.extend_from_slice(b"hello")?;
                let _ = node.send(connection, buffer, 0);
            }
            Event::Released { connection, .. } => node.remove(connection)?,
            _ => {}
        }
        Ok(())
    }
}

fn simulation(fixed: bool) -> Simulation {
    Simulation::new(move |scene| {
        let (near, far) = (scene.host(Profile::Roce), scene.host(Profile::Roce));
        let server = near.address(PORT);
        scene.spawn(&near, || Server);
        scene.spawn(&far, move || Client { server, fixed, connection: None, answered: false });
    })
    .troubles(&[Trouble::Partition, Trouble::Crash, Trouble::DelayCall, Trouble::QueuePairError])
    .patience(Duration::from_secs(10))
}

fn main() -> ExitCode {
    let fixed = std::env::args().nth(1).is_some_and(|word| word == "fixed");
    match simulation(fixed).seeds(0..100) {
        Ok(summary) => println!("{} runs passed", summary.runs()),
        Err(failure) => {
            eprintln!("{failure}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
