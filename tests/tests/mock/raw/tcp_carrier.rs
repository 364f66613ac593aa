//! Strangers on the real TCP carrier, over loopback.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use verbatim_core::handshake::Message;
use verbatim_core::path::PeerPort;
use verbatim_mock::{Mock, Profile, Resource, pair};
use verbatim_rdma::device::{Gid, GidKind, ReadDepths};
use verbatim_rdma::{
    Cause, Config, Descriptor, DescriptorError, Event, HandshakeError, ListenConfig, RejectReason,
    Setup, Step, Target, await_event,
};

use super::scene::{CLIENT, Checked, MS, Rig, SERVER};

fn listening(config: ListenConfig) -> Checked<(Rig<Mock>, SocketAddr)> {
    let (server, client) = pair(Profile::Roce);
    let mut rig = Rig::real_time([server, client].map(|host| host.backend().with_tcp_carrier()))?;
    let address = rig.listen(SERVER, ([127, 0, 0, 1], 0).into(), config.setup(Setup::Carrier))?;
    Ok((rig, address))
}

fn refusal(rig: &mut Rig<Mock>) -> Checked<Cause> {
    await_event!(rig, SERVER, Event::Refused { cause, .. } => *cause)
}

fn goes_on(rig: &mut Rig<Mock>, address: SocketAddr) -> Checked {
    assert_eq!(rig[SERVER].backend().mock_host().held(Resource::QueuePairs), 0);
    let (client, server) =
        rig.link((CLIENT, Config::new()), (SERVER, Config::new()), Target::Carrier(address), 0)?;
    rig.exchange(client, server)?;
    rig.shut_down()
}

/// Bytes that are no first message, and what each side makes of them.
fn nonsense() -> [(Vec<u8>, HandshakeError); 7] {
    [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), HandshakeError::BadMagic),
        (vec![0; 100_000], HandshakeError::BadMagic),
        (b"VBTM\x01\x02\x00\x10half".to_vec(), HandshakeError::Truncated),
        (b"VBTM\x01\x02\xff\xff".to_vec(), HandshakeError::Oversize(65_535)),
        (b"VBTM\x09\x01\x00\x00".to_vec(), HandshakeError::Version(9)),
        (b"VBTM\x01\x63\x00\x00".to_vec(), HandshakeError::UnknownKind(99)),
        (
            Message::Accept { descriptor: Descriptor::new(5, 5), data: vec![] }.encode(),
            HandshakeError::OutOfTurn,
        ),
    ]
}

/// Writes what fits without waiting, and says that there is no more.
fn say(stream: &mut TcpStream, bytes: &[u8]) -> Checked {
    stream.set_nonblocking(true)?;
    assert!(stream.write(bytes)? > 0);
    Ok(stream.shutdown(std::net::Shutdown::Write)?)
}

#[test]
fn garbage_half_a_message_and_an_oversize_length_are_typed_errors_and_the_listener_goes_on()
-> Checked {
    let (mut rig, address) = listening(ListenConfig::new())?;
    for (bytes, error) in nonsense() {
        let mut stranger = TcpStream::connect(address)?;
        say(&mut stranger, &bytes)?;
        assert_eq!(refusal(&mut rig)?, Cause::Handshake(error));
    }
    goes_on(&mut rig, address)
}

#[test]
fn a_connector_gets_the_same_errors_from_a_server_that_is_not_one() -> Checked {
    let ((mut rig, _), impostor) =
        (listening(ListenConfig::new())?, TcpListener::bind("127.0.0.1:0")?);
    let target = Target::Carrier(impostor.local_addr()?);
    for (bytes, error) in nonsense() {
        let client = rig.connect(CLIENT, target.clone(), Config::new())?;
        rig.run_until("the query", |rig| {
            rig[client].step(client.connection) == Ok(Some(Step::AwaitPorts))
        })?;
        let (mut stream, _) = impostor.accept()?;
        say(&mut stream, &bytes)?;
        assert_eq!(rig.ended(client)?, Cause::Handshake(error));
    }
    let client = rig.connect(CLIENT, target.clone(), Config::new().timeout(50 * MS))?;
    assert!(matches!(rig.ended(client)?, Cause::TimedOut { .. }));
    drop(impostor);
    let client = rig.connect(CLIENT, target, Config::new())?;
    assert_eq!(
        rig.ended(client)?,
        Cause::Rejected { reason: RejectReason::NoListener, data: vec![] }
    );
    rig.shut_down()
}

#[test]
fn silence_ends_at_the_deadline_and_the_listener_goes_on() -> Checked {
    let (mut rig, address) = listening(ListenConfig::new().timeout(1500 * MS))?;
    let (mut silent, mut halting) = (TcpStream::connect(address)?, TcpStream::connect(address)?);
    halting.write_all(b"VBT")?;
    for stranger in [&mut silent, &mut halting] {
        assert_eq!(refusal(&mut rig)?, Cause::TimedOut { step: Step::AwaitRequest });
        rig.run_for(20 * MS)?;
        let mut answer = Vec::new();
        stranger.read_to_end(&mut answer)?;
        assert_eq!(answer, Message::Reject { reason: RejectReason::GaveUp, data: vec![] }.encode());
    }
    goes_on(&mut rig, address)
}

/// Asks for the ports as a client would, then sends a request that `tamper` has been at.
fn request(
    rig: &mut Rig<Mock>,
    address: SocketAddr,
    tamper: impl FnOnce(&mut [u8]),
) -> Checked<TcpStream> {
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(&Message::Query.encode())?;
    stream.set_nonblocking(true)?;
    while stream.peek(&mut [0]).is_err() {
        rig.run_for(MS)?;
    }
    let (device, ip) =
        (rig[SERVER].devices()?.remove(0).name, rig[SERVER].backend().mock_host().address(0).ip());
    let port = PeerPort {
        device,
        port: 1,
        kind: GidKind::RoceV2,
        gid: Gid::from(ip),
        partition_key: None,
    };
    let mut descriptor = Descriptor::new(5, 5);
    descriptor.gid = Some(Gid::from(rig[CLIENT].backend().mock_host().address(0).ip()));
    let mut bytes = Message::Connect { port, descriptor, data: vec![] }.encode();
    // The descriptor is the last 30 bytes before the private data's length.
    let end = bytes.len() - 1;
    tamper(&mut bytes[end - 30..end]);
    stream.write_all(&bytes)?;
    Ok(stream)
}

#[test]
fn a_zero_or_huge_config_is_a_typed_error_or_is_lowered_and_the_listener_goes_on() -> Checked {
    let (mut rig, address) = listening(ListenConfig::new())?;
    let cases = [
        (0..30, 0, DescriptorError::Mtu(0)),
        (0..30, 0xff, DescriptorError::Mtu(0xffff)),
        (0..4, 0, DescriptorError::QueuePair(0)),
        (4..8, 0xff, DescriptorError::Sequence(u32::MAX)),
        (10..26, 0, DescriptorError::Gid),
    ];
    for (field, byte, error) in cases {
        let _open = request(&mut rig, address, |descriptor| descriptor[field].fill(byte))?;
        assert_eq!(refusal(&mut rig)?, Cause::Handshake(error.into()));
    }

    let greedy = request(&mut rig, address, |descriptor| descriptor[28..].fill(0xff))?;
    let server = rig.accept(SERVER, Config::new())?;
    rig.setup(server)?;
    assert_eq!(rig[server].info(server.connection)?.reads, ReadDepths { issued: 16, served: 16 });
    drop(greedy);
    rig.released(server)?;
    goes_on(&mut rig, address)
}

#[test]
fn a_client_that_gives_up_tells_the_acceptor() -> Checked {
    let (mut rig, address) = listening(ListenConfig::new())?;
    let client = rig.dial(CLIENT, Target::Carrier(address), Config::new())?;
    let server = rig.accept(SERVER, Config::new())?;
    rig[client].close(client.connection)?;
    assert_eq!(rig.ended(server)?, Cause::Rejected { reason: RejectReason::GaveUp, data: vec![] });
    rig.shut_down()
}
