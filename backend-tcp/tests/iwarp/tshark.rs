//! Wireshark's dissectors as an independent reader of all that this side sends.

use std::fmt::Write as _;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::thread::{self, JoinHandle};

use verbatim_rdma::conformance::rig::{Checked, pattern};
use verbatim_rdma::{Access, Atomic, Config, Opcode, RemoteMemory};
use verbatim_tcp::{Revision, Settings};

use crate::frames::{self, greeting};
use crate::peer::{CLIENT, SERVER, Scene};
use crate::refusals::{bad_frames, meet, with_crcs};

/// What the connector sent, and what the acceptor did.
type Capture = [Vec<u8>; 2];

/// Passes one connection on to `server`, and keeps its bytes. Unlike a sniffer, it needs no privilege.
fn tap(server: SocketAddr) -> io::Result<(SocketAddr, JoinHandle<io::Result<Capture>>)> {
    fn pass(mut from: &TcpStream, mut to: &TcpStream) -> io::Result<Vec<u8>> {
        let (mut seen, mut buffer) = (Vec::new(), [0; 4096]);
        while let count @ 1.. = from.read(&mut buffer)? {
            seen.extend_from_slice(&buffer[..count]);
            to.write_all(&buffer[..count])?;
        }
        to.shutdown(Shutdown::Write).map(|()| seen)
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    let relay = thread::spawn(move || {
        let (near, far) = (listener.accept()?.0, TcpStream::connect(server)?);
        thread::scope(|scope| {
            let back = scope.spawn(|| pass(&far, &near));
            Ok([pass(&near, &far)?, back.join().unwrap()?])
        })
    });
    Ok((address, relay))
}

/// What tshark says of each packet, with one packet for each message or frame.
fn dissect(name: &str, capture: &Capture) -> Checked<Vec<String>> {
    let halves = capture
        .each_ref()
        .map(|bytes| bytes.split_at(20 + usize::from(u16::from_be_bytes([bytes[18], bytes[19]]))));
    let mut packets = vec![("I", halves[0].0), ("O", halves[1].0)];
    for (direction, (_, rest)) in ["I", "O"].into_iter().zip(halves) {
        packets.extend(frames::split(rest).into_iter().map(|frame| (direction, frame)));
    }
    let mut dump = String::new();
    for (direction, packet) in &packets {
        write!(dump, "{direction} 000000")?;
        packet.iter().try_for_each(|byte| write!(dump, " {byte:02x}"))?;
        dump.push('\n');
    }
    let text = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.txt"));
    let file = text.with_extension("pcapng");
    std::fs::write(&text, dump)?;
    let run = |command: &mut Command| -> Checked<String> {
        let output = command.output()?;
        assert!(output.status.success(), "{output:?}");
        Ok(String::from_utf8(output.stdout)?)
    };
    run(Command::new("text2pcap").args(["-D", "-T", "40001,40002"]).args([&text, &file]))?;
    // Two protocols that run on iWARP would take a guess at the payloads.
    let others = ["--disable-protocol", "rpcordma", "--disable-protocol", "smb_direct"];
    let report = run(Command::new("tshark").args(others).args(["-n", "-V", "-r"]).arg(&file))?;
    let shown: Vec<String> = report.split("\nFrame ").map(String::from).collect();
    assert_eq!(shown.len(), packets.len());
    Ok(shown)
}

#[track_caller]
fn assert_sound(packets: &[String], crc: bool) {
    for (index, packet) in packets.iter().enumerate() {
        assert!(packet.contains("iWARP Marker Protocol"), "{packet}");
        assert!(!packet.contains("Malformed") && !packet.contains("(Error/"), "{packet}");
        assert!(index < 2 || packet.contains("OpCode: "), "{packet}");
        assert_eq!(packet.contains("Good CRC32"), crc && index >= 2, "{packet}");
    }
}

#[test]
#[ignore = "needs tshark"]
fn it_decodes_a_connection_with_every_kind_of_frame() -> Checked {
    for (revision, crc) in [(Revision::Two, true), (Revision::One, true), (Revision::Two, false)] {
        let settings = Settings::new().revision(revision).crc(crc).peers_have_extensions(true);
        let Scene { mut rig, address } = Scene::new(settings)?;
        let (address, relay) = tap(address)?;
        let config = Config::new().private_data(*b"hello");
        let (client, server) =
            rig.link((CLIENT, config.clone()), (SERVER, config), address.into(), 0)?;
        let region = rig.domain(server)?.expose(70_000, Access::RemoteAll)?;
        let front = |length: usize| region.remote().slice(0, length as u64).ok_or("too long");
        for length in [0, 1, 2, 3, 4, 70_000] {
            rig.receive(server, 70_000, 0)?;
            rig.send(client, &pattern(length, 0), 0)?;
            let (source, part) = (rig.buffer(client, &pattern(length, 1))?, front(length.max(1))?);
            rig[client].write(client.connection, source, part, 0)?;
            let sink = rig.domain(client)?.allocate(length.max(1))?;
            rig[client].read(client.connection, sink, part, 0)?;
            rig.contents(client, Opcode::Read)?;
        }
        for atomic in [Atomic::FetchAdd(1001), Atomic::CompareSwap { expected: 1002, new: 1003 }] {
            rig[client].atomic(client.connection, front(8)?, atomic, 0)?;
        }
        // A read is answered after them, and a Terminate would go ahead.
        let sink = rig.domain(client)?.allocate(1)?;
        rig[client].read(client.connection, sink, front(1)?, 0)?;
        rig.contents(client, Opcode::Read)?;
        let sink = rig.domain(client)?.allocate(1)?;
        rig[client].read(client.connection, sink, RemoteMemory::new(0, 1, 1), 0)?;
        rig.ended(client).and(rig.shut_down())?;

        let packets = dissect("every-kind", &relay.join().unwrap()?)?;
        assert_sound(&packets, crc);
        for field in ["Add Data: 1001", "Compare Data: 1002", "Swap Data: 1003"] {
            assert!(packets.iter().any(|it| it.contains(field)), "{field}");
        }
        let answered =
            ["Read Request (", "Read Response (", "Atomic Request (", "Atomic Response ("];
        for kind in ["Send (", "Write (", "Terminate ("].into_iter().chain(answered) {
            assert!(packets.iter().any(|it| it.contains(&format!("OpCode: {kind}"))), "{kind}");
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs tshark"]
fn it_decodes_a_rejection() -> Checked {
    let Scene { mut rig, address } = Scene::new(Settings::new())?;
    let (address, relay) = tap(address)?;
    let client = rig.dial(CLIENT, address, Config::new())?;
    rig.incoming(SERVER)?.reject(*b"no")?;
    rig.ended(client)?;
    let packets = dissect("rejection", &relay.join().unwrap()?)?;
    assert_sound(&packets, false);
    assert!(packets[1].contains("Connection rejected flag: True"), "{}", packets[1]);
    Ok(())
}

#[test]
#[ignore = "needs tshark"]
fn it_knows_every_terminate_and_would_see_a_bad_crc() -> Checked {
    let bad = bad_frames().into_iter().map(|(_, bytes, _)| with_crcs(&bytes));
    let mut stream = greeting("Rep", 0x40, 1, b"");
    for bytes in bad.chain([frames::send(1, b"no CRC")]) {
        stream.extend(frames::split(&meet(&bytes, true).wire)[1]);
    }
    stream.extend(frames::send(1, b"no CRC"));
    let mut packets = dissect("terminates", &[greeting("Req", 0x40, 1, b""), stream])?;
    assert!(packets.pop().is_some_and(|it| it.contains("Bad CRC32")));
    assert_sound(&packets, true);
    for packet in &packets[2..] {
        let control = &packet[packet.find("Terminate Control").ok_or("no Terminate")?..];
        assert!(!control.contains("Unknown"), "{packet}");
    }
    Ok(())
}
