//! The socket backend with the kernel's siw as its peer, and on a link that goes dead. These are
//! ignored unless asked for, and run in the lab.

use std::net::IpAddr;
use std::process::Command;
use std::time::Duration;

use verbatim_rdma::backend::AnyBackend;
use verbatim_rdma::channel::ChannelConfig;
use verbatim_rdma::conformance;
use verbatim_rdma::conformance::rig::{Checked, Rig};
use verbatim_rdma::failure::Errno;
use verbatim_rdma::{Cause, Config, ListenConfig, Opcode};
use verbatim_tcp::Settings;
use verbatim_verbs::Verbs;

use crate::{HERE, SETTINGS, open};

const SERVER: usize = 0;
const CLIENT: usize = 1;

fn address() -> IpAddr {
    std::env::var("VERBATIM_LAB_ADDR").expect("this test runs in the lab").parse().unwrap()
}

fn siw() -> AnyBackend {
    AnyBackend::new(Verbs::open().unwrap())
}

fn tcp(settings: Settings) -> AnyBackend {
    AnyBackend::new(open(settings))
}

#[test]
#[ignore = "needs siw"]
fn it_conforms_as_the_client_of_siw() {
    for settings in SETTINGS {
        let report = conformance::run(siw, || tcp(settings), address());
        assert!(report.passed(), "{settings:?}: {report}");
    }
}

#[test]
#[ignore = "needs siw"]
fn it_conforms_as_the_server_of_siw() {
    for settings in SETTINGS {
        let report = conformance::run(|| tcp(settings), siw, address());
        assert!(report.passed(), "{settings:?}: {report}");
    }
}

/// Each first frame is queued before its connect, so that it follows the reply at once.
fn connect_again_and_again(server: AnyBackend, client: AnyBackend) -> Checked {
    let count = std::env::var("VERBATIM_CONNECTS").map_or(Ok(1000), |it| it.parse())?;
    let mut rig = Rig::real_time([server, client])?;
    let address = rig.listen(SERVER, (address(), 0).into(), ListenConfig::new())?;
    let config = Config::new().send_depth(1).receive_depth(1).segments(1);
    for number in 0..count {
        let first = u32::to_be_bytes(number);
        let client = rig.connect(CLIENT, address, config.clone())?;
        rig.set_up(client, 0)?;
        rig.send(client, &first, 0)?;
        let server = rig.accept(SERVER, config.clone())?;
        rig.set_up(server, 1)?;
        assert_eq!(rig.contents(server, Opcode::Receive)?, first);
        for end in [client, server] {
            rig[end].remove(end.connection)?;
        }
        rig.released(client).and(rig.released(server))?;
        rig.inboxes.iter_mut().for_each(|inbox| inbox.clear());
    }
    rig.shut_down()
}

#[test]
#[ignore = "needs siw"]
fn siw_gets_the_first_frame_of_every_connection() -> Checked {
    connect_again_and_again(siw(), tcp(Settings::new()))
}

#[test]
#[ignore = "needs siw"]
fn the_first_frame_of_every_connection_from_siw_arrives() -> Checked {
    connect_again_and_again(tcp(Settings::new()), siw())
}

fn netem(words: &str) -> Checked {
    // Nothing but a guest may have its link cut.
    address();
    assert!(Command::new("tc").args(words.split(' ')).status()?.success());
    Ok(())
}

#[test]
#[ignore = "cuts the loopback link"]
fn a_dead_host_is_found_by_a_side_that_sends_and_by_one_that_is_idle() -> Checked {
    let settings = Settings::new().peer_timeout(Duration::from_secs(2));
    let mut rig = Rig::real_time([settings; 2].map(open))?;
    let address = rig.listen(SERVER, HERE, ListenConfig::new())?;
    let (client, server) =
        rig.link((CLIENT, Config::new()), (SERVER, Config::new()), address.into(), 0)?;
    netem("qdisc add dev lo root netem loss 100%")?;
    let sent = rig.send(client, b"anybody there?", 0);
    let causes = [client, server].map(|end| rig.ended(end).ok());
    netem("qdisc del dev lo root")?;
    assert_eq!(causes, [(); 2].map(|()| Some(Cause::Unreachable { errno: Errno::ETIMEDOUT })));
    sent.map(drop)
}

#[test]
#[ignore = "cuts the loopback link"]
fn a_channel_s_keepalive_finds_a_dead_host_before_the_backend_s_own_time() -> Checked {
    let mut rig =
        Rig::real_time([Settings::new().peer_timeout(Duration::from_secs(3600)); 2].map(open))?;
    let address = rig.listen(SERVER, HERE, ListenConfig::new())?;
    let config =
        Config::new().channel(ChannelConfig::new().keepalive(Some(Duration::from_secs(2))));
    let ends = [rig.connect(CLIENT, address, config.clone())?, rig.accept(SERVER, config)?];
    ends.into_iter().try_for_each(|end| rig.ready(end))?;
    netem("qdisc add dev lo root netem loss 100%")?;
    let causes = ends.map(|end| rig.ended(end).ok());
    netem("qdisc del dev lo root")?;
    assert_eq!(causes, [(); 2].map(|()| Some(Cause::Unreachable { errno: Errno::ETIMEDOUT })));
    Ok(())
}
