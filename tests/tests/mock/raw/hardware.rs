//! What the drivers of real cards do, and the software devices do not.

use std::ptr::NonNull;

use verbatim_mock::{DeviceSpec, Fault, Profile};
use verbatim_rdma::failure::Call;
use verbatim_rdma::{Access, Cause, Config, Error, Opcode, Step};

use super::scene::*;

#[test]
fn a_small_message_is_received_into_memory_that_the_cpu_cannot_write() -> Checked {
    for way in WAYS {
        let mut scene = Scene::way(way)?;
        let (client, server) = scene.link(0)?;
        let mut owner = vec![0; 4096];
        let memory = NonNull::from(&mut owner[..]);
        scene.hosts[SERVER].mark_device_memory(memory);
        // SAFETY: the vector keeps its bytes where they are, and nothing else uses them.
        let opaque = unsafe { scene.domain(server)?.register_opaque(memory, owner) }?;
        scene[server].receive(server.connection, opaque, 0)?;
        scene.send(client, b"small", 0)?;
        assert_eq!(scene.done(server, Opcode::Receive)?.result?.length, 5);
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn reads_work_both_ways_where_events_give_the_depths_as_zero() -> Checked {
    let mut scene = Scene::new(DeviceSpec::new(Profile::Iwarp).omits_read_depths())?;
    let (client, server) = scene.link(0)?;
    scene.exchange(client, server)?;
    for (reader, owner) in [(client, server), (server, client)] {
        let region = scene.domain(owner)?.expose(8, Access::RemoteRead)?;
        let sink = scene.domain(reader)?.allocate(8)?;
        scene[reader].read(reader.connection, sink, region.remote(), 0)?;
        assert_eq!(scene.contents(reader, Opcode::Read)?, [0; 8]);
    }
    scene.finish()
}

#[test]
fn an_attempt_whose_route_waits_for_a_daemon_ends_at_its_deadline_while_others_go_on() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (client, server) = scene.link(0)?;
    scene.hosts[CLIENT].delay(Call::ResolveRoute, 0, 4 * SECOND);
    let stuck = scene.start(Config::new().timeout(SECOND))?;
    scene.exchange(client, server)?;
    assert_eq!(scene.ended(stuck)?, Cause::TimedOut { step: Step::ResolveRoute });
    scene.finish()
}

#[test]
fn a_close_while_nothing_passes_reaches_the_peer_once_packets_do() -> Checked {
    for way in WAYS {
        let mut scene = Scene::way(way)?;
        let (client, server) = scene.link(0)?;
        scene.network.strike(Fault::Partition(scene.hosts[SERVER].id(), scene.hosts[CLIENT].id()));
        scene[client].close(client.connection)?;
        assert!(scene.released(client)?.is_empty());
        scene.network.strike(Fault::Heal);
        assert_eq!(scene.ended(server)?, Cause::Disconnected);
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn read_only_bytes_can_be_sent_but_not_received_into() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (client, server) = scene.link(1)?;
    let domain = scene.domain(client)?;
    let bytes = domain.register_read_only(b"in the program's text")?;
    scene[client].send(client.connection, bytes.clone(), 0)?;
    assert_eq!(scene.contents(server, Opcode::Receive)?, &bytes[..]);
    let refused = scene[client].receive(client.connection, bytes, 0).map_err(Error::from);
    assert_eq!(refused, Err(Error::ReadOnlyBuffer));
    assert_eq!(domain.register_read_only(b"").unwrap_err(), Error::BadSize);
    drop(domain);
    scene.finish()
}
