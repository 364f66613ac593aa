//! What takes a wire. Both guests run each test, after `lab-rail`: `a` serves and `b` connects.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use verbatim_rdma::conformance::rig::{Checked, End, Rig};
use verbatim_rdma::path::PathPolicy;
use verbatim_rdma::{Cause, Config, ListenConfig, Opcode, Setup};
use verbatim_verbs::Verbs;

use super::{MS, lab, shell};

/// One guest can be far behind the other.
const PATIENCE: Duration = Duration::from_secs(120);
const SMALL: Config = Config::new().send_depth(2).receive_depth(2).timeout(PATIENCE);

fn serves() -> bool {
    lab("ROLE") == "a"
}

fn listening(setup: Setup, port: u16) -> Checked<Rig<Verbs>> {
    let mut rig = Rig::real_time([Verbs::open()?])?;
    rig.patience = PATIENCE;
    if serves() {
        let config = ListenConfig::new().setup(setup).timeout(PATIENCE);
        rig.listen(0, (Ipv4Addr::UNSPECIFIED, port).into(), config)?;
    }
    shell(&format!("lab-barrier listening-{port}"))?;
    Ok(rig)
}

/// This guest's end of a connection that has carried a message.
fn link(rig: &mut Rig<Verbs>, target: verbatim_rdma::Target, config: Config) -> Checked<End> {
    let end = if serves() { rig.accept(0, SMALL)? } else { rig.connect(0, target, config)? };
    rig.set_up(end, 1).and(rig.ready(end))?;
    rig.send(end, b"over the wire", 0)?;
    assert_eq!(rig.contents(end, Opcode::Receive)?, b"over the wire");
    rig.done(end, Opcode::Send)?.result?;
    Ok(end)
}

#[test]
#[ignore = "needs two guests of the lab"]
fn a_hundred_connects_take_the_dialled_rail_and_under_round_robin_both() -> Checked {
    let first: Ipv4Addr = lab("PEER").parse()?;
    let rails = [first, Ipv4Addr::new(198, 18, 1, first.octets()[3])];
    for (port, setup, round_robin) in
        [(7001, Setup::Cm, false), (7002, Setup::Carrier, false), (7003, Setup::Carrier, true)]
    {
        let mut rig = listening(setup, port)?;
        let (devices, mut used) = (rig[0].devices()?, BTreeMap::new());
        for turn in 0..100 {
            let dialled = if round_robin { 0 } else { turn % 2 };
            let config = SMALL.path(PathPolicy::new().round_robin(round_robin));
            let end = link(&mut rig, setup.target((rails[dialled], port).into()), config)?;
            let id = rig.domain(end)?.device();
            let name = &devices.iter().find(|it| it.id == id).ok_or("an unknown device")?.name;
            assert!(round_robin || *name == format!("rxe{dialled}"), "connect {turn} took {name}");
            *used.entry(name.as_str()).or_insert(0) += 1;
        }
        println!("{setup:?}, round robin {round_robin}: {used:?}");
        assert_eq!(used, BTreeMap::from([("rxe0", 50), ("rxe1", 50)]));
        shell(&format!("lab-barrier counted-{port}"))?;
        rig.shut_down()?;
    }
    Ok(())
}

#[test]
#[ignore = "needs two guests of the lab"]
fn a_disconnect_that_is_lost_is_sent_again() -> Checked {
    let mut rig = listening(Setup::Cm, 7004)?;
    let end = link(&mut rig, SocketAddr::new(lab("PEER").parse()?, 7004).into(), SMALL)?;
    shell("lab-barrier linked")?;
    let is_known = || shell("rdma resource show cm_id").unwrap().contains(":7004");
    if serves() {
        assert_eq!(rig.ended(end)?, Cause::Disconnected);
    } else {
        shell("tc qdisc add dev $VERBATIM_LAB_LINK root netem loss 100%")?;
        rig[end].close(end.connection)?;
        assert!(rig.released(end)?.is_empty());
        shell("tc -s qdisc show dev $VERBATIM_LAB_LINK | grep 'dropped [1-9]'; lab-reset")?;
        // The id goes with the answer.
        assert!((0..300).any(|_| rig.run_for(200 * MS).is_ok() && !is_known()));
    }
    rig.shut_down()
}
