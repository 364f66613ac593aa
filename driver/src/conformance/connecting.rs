//! Listening, connecting and being refused.

use std::net::{IpAddr, SocketAddr};

use super::rig::{Checked, End, ensure};
use super::{Bench, CLIENT, SERVER, SIBLING, checks};
use crate::backend::Backend;
use crate::device::ReadDepths;
use crate::failure::{Call, Errno};
use crate::{
    Cause, Config, Descriptor, Event, ListenConfig, PrivateDataLimits, RejectReason, Setup, Target,
    await_event,
};

checks! {
    private_data_and_addresses_reach_both_sides,
    read_depths_are_the_lesser_in_each_direction,
    a_rejection_carries_its_data,
    a_busy_rejection_is_recognised,
    a_port_with_no_listener_rejects,
    a_port_in_use_cannot_be_bound,
    another_endpoint_can_accept,
    the_carrier_connects_or_iwarp_is_refused,
    bare_descriptors_connect_or_iwarp_is_refused,
}

/// Whether `got` is `sent`, but for padding.
fn is_padded(got: &[u8], sent: &[u8]) -> bool {
    got.strip_prefix(sent).is_some_and(|padding| padding.iter().all(|&byte| byte == 0))
}

fn private_data_and_addresses_reach_both_sides<B: Backend>(bench: &mut Bench<B>) -> Checked {
    let limits = PrivateDataLimits::PORTABLE;
    let (question, answer) = (vec![1; limits.connect], vec![2; limits.accept]);
    let (client, server) = bench.link_with(
        Config::new().private_data(question.clone()),
        Config::new().private_data(answer.clone()),
    )?;
    let asked = bench.rig[server].info(server.connection)?;
    let answered = bench.rig[client].info(client.connection)?;
    ensure!(is_padded(&asked.peer_data, &question), asked);
    ensure!(is_padded(&answered.peer_data, &answer), answered);
    ensure!(asked.local == Some(bench.address), asked);
    ensure!(asked.peer.map(|it| it.ip()) == answered.local.map(|it| it.ip()), asked, answered);
    Ok(())
}

fn read_depths_are_the_lesser_in_each_direction<B: Backend>(bench: &mut Bench<B>) -> Checked {
    let (client, server) =
        bench.link_with(Config::new().read_depths(8, 2), Config::new().read_depths(8, 4))?;
    let ours = bench.rig[client].info(client.connection)?.reads;
    let theirs = bench.rig[server].info(server.connection)?.reads;
    ensure!(theirs == ReadDepths { issued: 2, served: 4 }, theirs);
    // iWARP lets an acceptor's driver serve more than it was told to, and siw does.
    let raised = bench.iwarp && ours == ReadDepths { issued: 8, served: 2 };
    ensure!(ours == theirs.mirrored() || raised, ours);
    Ok(())
}

fn a_rejection_carries_its_data<B: Backend>(bench: &mut Bench<B>) -> Checked {
    let why = vec![3; PrivateDataLimits::PORTABLE.reject];
    let client = bench.rig.dial(CLIENT, bench.address, Config::new())?;
    bench.rig.incoming(SERVER)?.reject(why.clone())?;
    let cause = bench.rig.ended(client)?;
    let refused = RejectReason::Refused;
    ensure!(
        matches!(&cause, Cause::Rejected { reason, data } if *reason == refused && is_padded(data, &why)),
        cause
    );
    Ok(())
}

fn a_busy_rejection_is_recognised<B: Backend>(bench: &mut Bench<B>) -> Checked {
    let client = bench.rig.dial(CLIENT, bench.address, Config::new())?;
    bench.rig.incoming(SERVER)?.reject_busy();
    let cause = bench.rig.ended(client)?;
    ensure!(matches!(cause, Cause::Rejected { reason: RejectReason::Busy, .. }), cause);
    Ok(())
}

fn a_port_with_no_listener_rejects<B: Backend>(bench: &mut Bench<B>) -> Checked {
    bench.rig[SERVER].close_all();
    await_event!(bench.rig, SERVER, Event::ListenerClosed { .. } => ())?;
    let client = bench.rig.dial(CLIENT, bench.address, Config::new())?;
    let cause = bench.rig.ended(client)?;
    ensure!(matches!(cause, Cause::Rejected { reason: RejectReason::NoListener, .. }), cause);
    Ok(())
}

fn a_port_in_use_cannot_be_bound<B: Backend>(bench: &mut Bench<B>) -> Checked {
    bench.rig[SIBLING].listen(bench.address, ListenConfig::new())?;
    let cause = await_event!(bench.rig, SIBLING, Event::ListenerClosed { cause, .. } => cause)?;
    ensure!(matches!(cause, Cause::Call(failure) if failure.errno == Errno::EADDRINUSE), cause);

    let any = if bench.address.is_ipv4() { IpAddr::from([0; 4]) } else { IpAddr::from([0; 16]) };
    bench.rig[SIBLING].listen((any, bench.address.port()).into(), ListenConfig::new())?;
    let cause = await_event!(bench.rig, SIBLING, Event::ListenerClosed { cause, .. } => cause)?;
    // rdma_cm has an error of its own for a wildcard.
    let taken =
        |call| if call == Call::BindAddr { Errno::EADDRNOTAVAIL } else { Errno::EADDRINUSE };
    ensure!(matches!(cause, Cause::Call(failure) if failure.errno == taken(failure.call)), cause);
    Ok(())
}

fn accept_on_sibling<B: Backend>(bench: &mut Bench<B>, target: Target) -> Checked {
    let rig = &mut bench.rig;
    let client = rig.dial(CLIENT, target, Config::new())?;
    let incoming = rig.incoming(SERVER)?;
    let server = End { node: SIBLING, connection: rig[SIBLING].accept(incoming, Config::new())? };
    rig.set_up(server, 0)?;
    rig.ready(client)?;
    rig.ready(server)?;
    rig.run_until("the request to be settled", |rig| {
        rig[SERVER].engine().listeners().all(|listener| listener.pending() == 0)
    })?;
    rig.exchange(client, server)?;
    rig.exchange(server, client)
}

fn another_endpoint_can_accept<B: Backend>(bench: &mut Bench<B>) -> Checked {
    accept_on_sibling(bench, bench.address.into())
}

fn the_carrier_connects_or_iwarp_is_refused<B: Backend>(bench: &mut Bench<B>) -> Checked {
    if bench.iwarp {
        let client = bench.rig.connect(CLIENT, Target::Carrier(bench.address), Config::new())?;
        let cause = bench.rig.ended(client)?;
        ensure!(cause == Cause::NeedsCm, cause);
        return Ok(());
    }
    let (any_port, config) = (SocketAddr::new(bench.address.ip(), 0), ListenConfig::new());
    let target =
        Target::Carrier(bench.rig.listen(SERVER, any_port, config.setup(Setup::Carrier))?);
    accept_on_sibling(bench, target.clone())?;
    let configs = ((CLIENT, Config::new()), (SERVER, Config::new().private_data(*b"hi")));
    let (client, server) = bench.rig.link(configs.0, configs.1, target, 0)?;
    ensure!(bench.rig[client].info(client.connection)?.peer_data == b"hi");
    bench.rig.exchange(server, client)?;
    bench.rig[client].close(client.connection)?;
    let cause = bench.rig.ended(server)?;
    ensure!(cause == Cause::Disconnected, cause);
    Ok(())
}

fn descriptor_of<B: Backend>(bench: &mut Bench<B>, end: End) -> Checked<Descriptor> {
    bench.rig.set_up(end, 0)?;
    await_event!(bench.rig, end.node, Event::Descriptor { descriptor, .. } => descriptor)
}

fn bare_descriptors_connect_or_iwarp_is_refused<B: Backend>(bench: &mut Bench<B>) -> Checked {
    for probe in [true, false] {
        let client = bench.rig.connect(CLIENT, Target::Offer, Config::new().probe(probe))?;
        if bench.iwarp {
            let cause = bench.rig.ended(client)?;
            ensure!(cause == Cause::NeedsCm, cause);
            continue;
        }
        let offer = Target::Answer(Box::new(descriptor_of(bench, client)?));
        let server = bench.rig.connect(SERVER, offer, Config::new().probe(probe))?;
        let answer = descriptor_of(bench, server)?;
        bench.rig[client].supply(client.connection, answer)?;
        if !probe {
            bench.rig[client].confirm(client.connection)?;
        }
        bench.rig.ready(client)?;
        bench.rig.exchange(client, server)?;
        bench.rig.ready(server)?;
        bench.rig.exchange(server, client)?;
    }
    Ok(())
}
