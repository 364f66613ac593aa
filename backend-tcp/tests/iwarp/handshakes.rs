//! MPA's request and reply, in both roles, with a peer that is a bare socket.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use verbatim_rdma::conformance::rig::Checked;
use verbatim_rdma::device::ReadDepths;
use verbatim_rdma::failure::Errno;
use verbatim_rdma::{Cause, Config, ListenConfig, Opcode, RejectReason};
use verbatim_tcp::{Revision, Settings, SettingsError, Tcp};

use crate::frames::{self, greeting};
use crate::peer::{CLIENT, DEPTHS, ENHANCED, SERVER, Scene};

const MARKERS: u8 = 0x80;
const CRC: u8 = 0x40;
const REJECTED: u8 = 0x20;

#[test]
fn a_request_is_answered_in_its_own_revision_and_mode() -> Checked {
    let mut scene = Scene::new(Settings::new())?;
    for (flags, revision, asked, answered) in [
        (0, 1, &[][..], &[][..]),
        (CRC, 1, &[], &[]),
        (0, 2, &[], &[]),
        (ENHANCED, 2, &[0, 2, 0x3f, 0xff], &[0, 8, 0, 2]),
        (ENHANCED | CRC, 2, &[0x80, 1, 0xc0, 1], &[0x80, 1, 0x80, 1]),
        (ENHANCED, 2, &[0x80, 1, 0x40, 1], &[0x80, 1, 0x40, 1]),
    ] {
        let mut peer = scene.call(&greeting("Req", flags, revision, &[asked, b"who"].concat()))?;
        let server = scene.accept(Config::new().read_depths(8, 8).private_data(*b"me"))?;
        let reply = greeting("Rep", flags, revision, &[answered, b"me"].concat());
        assert_eq!(scene.hear(&mut peer, reply.len() as u64)?, reply);
        assert_eq!(scene.rig[server].info(server.connection)?.peer_data, b"who");
        let hello = frames::send(1, b"hello");
        peer.say(&if flags & CRC == 0 { hello } else { frames::with_crc(hello) })?;
        assert_eq!(scene.rig.contents(server, Opcode::Receive)?, b"hello");
    }
    Ok(())
}

#[test]
fn a_connector_asks_as_it_is_set_to_and_takes_a_frame_right_behind_the_reply() -> Checked {
    let old = Settings::new().revision(Revision::One).crc(true);
    for (settings, request, reply, reads) in [
        (Settings::new(), (ENHANCED, 2, &[0, 3, 0, 8][..]), (ENHANCED | CRC, 2, &DEPTHS[..]), 4),
        (Settings::new(), (ENHANCED, 2, &[0, 3, 0, 8]), (CRC, 1, &[]), 8),
        (old, (CRC, 1, &[]), (0, 1, &[]), 8),
    ] {
        let mut scene = Scene::new(settings)?;
        let (client, mut peer) = scene.dial(Config::new().read_depths(8, 3))?;
        let request = greeting("Req", request.0, request.1, request.2);
        assert_eq!(scene.hear(&mut peer, request.len() as u64)?, request);
        let first = frames::with_crc(frames::send(1, b"first"));
        peer.say(&[greeting("Rep", reply.0, reply.1, reply.2), first].concat())?;
        assert_eq!(scene.rig.contents(client, Opcode::Receive)?, b"first");
        let agreed = scene.rig[client].info(client.connection)?.reads;
        assert_eq!(agreed, ReadDepths { issued: reads, served: 3 });
        scene.rig.send(client, b"second", 0)?;
        assert_eq!(scene.hear(&mut peer, 32)?, frames::with_crc(frames::send(1, b"second")));
    }
    Ok(())
}

#[test]
fn in_peer_to_peer_mode_the_acceptor_waits_for_the_ready_signal() -> Checked {
    let mut scene = Scene::new(Settings::new())?;
    let mut peer = scene.call(&greeting("Req", ENHANCED, 2, &[0x80, 0, 0x40, 0]))?;
    let server = scene.accept(Config::new().acceptor_sends_first(true))?;
    scene.hear(&mut peer, 24)?;
    scene.rig.send(server, b"four", 0)?;
    scene.rig.run_for(Duration::from_millis(20))?;
    assert!(peer.0.peek(&mut [0]).is_err());
    peer.say(&frames::read(1, 0, 0, 0))?;
    let heard = scene.hear(&mut peer, 48)?;
    assert_eq!(frames::split(&heard).into_iter().map(frames::opcode).collect::<Vec<_>>(), [3, 2]);
    Ok(())
}

#[test]
fn a_request_for_markers_is_rejected_and_anything_else_is_hung_up_on() -> Checked {
    let mut scene = Scene::new(Settings::new())?;
    let too_long = greeting("Req", 0, 2, &[0; 513]);
    for (request, reply) in [
        (greeting("Req", MARKERS, 1, b""), greeting("Rep", REJECTED, 1, b"")),
        (b"G".to_vec(), Vec::new()),
        (greeting("Rep", 0, 1, b""), Vec::new()),
        (greeting("Req", 0, 3, b""), Vec::new()),
        (greeting("Req", ENHANCED, 2, &[0; 3]), Vec::new()),
        (too_long[..20].to_vec(), Vec::new()),
    ] {
        let mut peer = scene.call(&request)?;
        assert_eq!(scene.hear_all(&mut peer)?, reply);
    }
    assert!(scene.rig.inboxes[SERVER].is_empty());
    scene.link().map(drop)
}

#[test]
fn a_connector_says_what_is_wrong_with_a_reply() -> Checked {
    let mut scene = Scene::new(Settings::new())?;
    let failed = |errno| Cause::ConnectFailed { errno };
    let refused =
        |data: &[u8]| Cause::Rejected { reason: RejectReason::Refused, data: data.into() };
    for (reply, cause) in [
        (greeting("Rep", MARKERS, 1, b""), failed(Errno::EOPNOTSUPP)),
        (b"SSH-2.0".to_vec(), failed(Errno::EPROTO)),
        (b"MPA ID".to_vec(), failed(Errno::ECONNRESET)),
        (greeting("Rep", REJECTED, 1, b""), refused(b"")),
        (greeting("Rep", REJECTED | ENHANCED, 2, b"\0\0\0\0no"), refused(b"no")),
    ] {
        let (client, mut peer) = scene.dial(Config::new())?;
        scene.hear(&mut peer, 24)?;
        peer.say(&reply)?;
        drop(peer);
        assert_eq!(scene.rig.ended(client)?, cause);
    }
    scene.rig.shut_down()
}

#[test]
fn a_request_that_does_not_come_whole_in_time_is_hung_up_on() -> Checked {
    let mut scene = Scene::new(Settings::new().handshake_timeout(Duration::from_millis(30)))?;
    for said in [&b""[..], &greeting("Req", 0, 1, b"data")[..23]] {
        let mut peer = scene.call(said)?;
        assert_eq!(scene.hear_all(&mut peer)?, b"");
    }
    Ok(())
}

#[test]
fn callers_that_stall_make_room_for_one_that_does_not() -> Checked {
    let mut scene = Scene::new(Settings::new().handshake_timeout(Duration::MAX))?;
    let any_port = (Ipv4Addr::LOCALHOST, 0).into();
    scene.address = scene.rig.listen(SERVER, any_port, ListenConfig::new().backlog(2))?;
    let [mut oldest, _second, _third] = [scene.call(b"M")?, scene.call(b"")?, scene.call(b"MPA")?];
    assert_eq!(scene.hear_all(&mut oldest)?, b"");
    let (client, server) = scene.link()?;
    scene.rig.exchange(client, server)
}

#[test]
fn a_connector_that_is_not_answered_nudges_with_empty_writes() -> Checked {
    let mut scene = Scene::new(Settings::new())?;
    let (client, mut peer) = scene.dial(Config::new())?;
    scene.rig.send(client, b"four", 0)?;
    scene.hear(&mut peer, 24)?;
    peer.say(&greeting("Rep", ENHANCED, 2, &DEPTHS))?;
    let wanted = [frames::send(1, b"four"), frames::write(0, 0, b""), frames::write(0, 0, b"")];
    assert_eq!(scene.hear(&mut peer, 68)?, wanted.concat());
    Ok(())
}

#[test]
fn a_listener_on_every_ipv6_address_takes_both_families() -> Checked {
    let Scene { mut rig, .. } = Scene::new(Settings::new())?;
    let mut address = rig.listen(SERVER, (Ipv6Addr::UNSPECIFIED, 0).into(), ListenConfig::new())?;
    for ip in [Ipv6Addr::LOCALHOST.into(), Ipv4Addr::LOCALHOST.into()] {
        address.set_ip(ip);
        let config = Config::new().traffic_class(0x20);
        let (client, server) =
            rig.link((CLIENT, config.clone()), (SERVER, config), address.into(), 0)?;
        let (near, far) =
            (rig[client].info(client.connection)?, rig[server].info(server.connection)?);
        assert_eq!((far.local, far.peer), (Some(address), near.local));
        rig.exchange(client, server)?;
    }
    rig.shut_down()
}

#[test]
fn a_setting_out_of_range_is_refused() {
    let (settings, second) = (Settings::new(), Duration::from_secs(1));
    for (settings, wanted) in [
        (settings.frame_payload(127), SettingsError::FramePayload(127)),
        (settings.frame_payload(64_749), SettingsError::FramePayload(64_749)),
        (settings.handshake_timeout(Duration::ZERO), SettingsError::HandshakeTimeout),
        (settings.peer_timeout(second), SettingsError::PeerTimeout(second)),
        (settings.peer_timeout(Duration::MAX), SettingsError::PeerTimeout(Duration::MAX)),
    ] {
        assert_eq!(Tcp::open_with(settings).unwrap_err().downcast().ok(), Some(wanted));
    }
}

#[test]
fn the_limits_of_the_settings_work() -> Checked {
    for (bytes, seconds) in [(128, 2), (64_748, 12 * 60 * 60)] {
        let settings = Settings::new().frame_payload(bytes);
        let mut scene = Scene::new(settings.peer_timeout(Duration::from_secs(seconds)))?;
        let (client, server) = scene.link()?;
        scene.rig.exchange(client, server)?;
    }
    Ok(())
}
