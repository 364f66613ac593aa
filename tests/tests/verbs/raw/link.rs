//! Events from the kernel: many behind one edge, and links and addresses that come and go.

use std::net::SocketAddr;

use verbatim_rdma::conformance::rig::{Checked, Rig};
use verbatim_rdma::{Cause, Config, Event, Opcode, State};
use verbatim_verbs::Verbs;

use super::{CLIENT, MS, SERVER, is_iwarp, lab, link, listening, shell};

/// Polls one node as a loop would after a single edge.
fn one_edge(rig: &mut Rig<Verbs>, node: usize) -> Vec<Event> {
    std::iter::from_fn(|| rig[node].poll_event()).collect()
}

#[test]
#[ignore = "needs the lab"]
fn one_edge_yields_every_request_that_is_waiting() -> Checked {
    let (mut rig, address) = listening(Verbs::open()?)?;
    for _ in 0..40 {
        rig[CLIENT].connect(address, Config::new().timeout(60_000 * MS))?;
    }
    while shell("rdma resource show cm_id")?.lines().count() < 81 {
        while let Some(event) = rig[CLIENT].wait(Some(100 * MS)) {
            let Event::Setup { connection, .. } = event else { panic!("{event:?}") };
            rig[CLIENT].proceed(connection)?;
        }
    }
    let events = one_edge(&mut rig, SERVER);
    assert!(
        events.len() == 40 && events.iter().all(|it| matches!(it, Event::Incoming(_))),
        "{events:?}"
    );
    drop(events);
    rig.shut_down()
}

#[test]
#[ignore = "needs the lab"]
fn a_completion_queue_can_be_destroyed_in_the_turn_that_fetched_its_event() -> Checked {
    let (mut rig, address) = listening(Verbs::open()?)?;
    // Each is too deep to share a queue with the other. An event left unacknowledged would hang.
    let deep = Config::new().send_depth(4000);
    let mut pairs = Vec::new();
    for _ in 0..2 {
        pairs.push(rig.link((CLIENT, Config::new()), (SERVER, deep.clone()), address.into(), 1)?);
    }
    assert_eq!(rig[SERVER].counters().completion_queues, 2);
    for &(client, _) in &pairs {
        rig.send(client, b"wake", 0)?;
    }
    let mut sent = 0;
    while sent < 2 {
        sent += usize::from(matches!(
            rig[CLIENT].wait(None),
            Some(Event::Completed { opcode: Opcode::Send, .. })
        ));
    }
    rig[SERVER].close_all();
    rig.shut_down()
}

#[test]
#[ignore = "needs the lab"]
fn a_link_that_goes_down_behind_harmless_events_ends_its_connections_and_can_come_back() -> Checked
{
    let (mut rig, address) = listening(Verbs::open()?)?;
    let (client, _) = link(&mut rig, address)?;
    let device = lab("LINK");
    let harmless = format!(
        "for n in $(seq 50); do echo addr add 198.51.100.$n/32 dev {device}; echo addr del 198.51.100.$n/32 dev {device}; done | ip -batch -"
    );
    shell(&format!(
        "{harmless}; ip link set {device} down; lab-wait 20 sh -c 'rdma link | grep -q DOWN'; sleep 0.3"
    ))?;
    let events = one_edge(&mut rig, CLIENT);
    shell("lab-reset")?;
    assert!(matches!(events[..], [Event::Ended { cause: Cause::PortDown, .. }, ..]), "{events:?}");

    rig.run_until("the release", |rig| rig[client].state(client.connection) == Ok(State::Closed))?;
    rig.run_for(100 * MS)?;
    rig.inboxes.iter_mut().for_each(|inbox| inbox.clear());
    rig[client].start(client.connection, address)?;
    rig.set_up(client, 0)?;
    let server = rig.accept(SERVER, Config::new())?;
    rig.set_up(server, 0).and(rig.exchange(client, server))?;
    rig.shut_down()
}

#[test]
#[ignore = "needs the lab"]
fn an_address_that_is_removed_ends_only_its_connections_and_works_again_at_another_index() -> Checked
{
    let (mut rig, address) = listening(Verbs::open()?)?;
    let (device, extra): (_, SocketAddr) = (lab("LINK"), "198.51.100.1:0".parse()?);
    let listed =
        "lab-wait 20 sh -c 'cat /sys/class/infiniband/*/ports/1/gids/? | grep -q c633:6401'";
    let add = format!(
        "ip addr add 198.51.100.1/32 dev {device}; {}",
        if is_iwarp() { "" } else { listed }
    );
    let from_extra = |rig: &mut Rig<Verbs>| {
        rig.link((CLIENT, Config::new().source(extra)), (SERVER, Config::new()), address.into(), 0)
    };
    shell(&add)?;
    let ((struck, _), (spared, peer)) = (from_extra(&mut rig)?, link(&mut rig, address)?);
    shell(&format!("ip addr del 198.51.100.1/32 dev {device}"))?;
    // An iWARP port has no GID for each address, so there only a send would find out.
    if !is_iwarp() {
        assert_eq!(rig.ended(struck)?, Cause::AddressLost);
    }
    rig.exchange(spared, peer)?;

    shell(&format!("ip addr add 198.51.100.2/32 dev {device}; sleep 0.2; {add}"))?;
    let (client, server) = from_extra(&mut rig)?;
    rig.exchange(client, server)?;
    rig.shut_down()?;
    shell(&format!("for n in 1 2; do ip addr del 198.51.100.$n/32 dev {device}; done")).map(drop)
}
