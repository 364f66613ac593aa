//! Atomics, where the conformance suite cannot reach: lost answers, fences and refusals.

use verbatim_mock::{DeviceSpec, Fault, Kind, Profile};
use verbatim_rdma::{
    Access, Atomic, Buffers, Error, Event, Opcode, Refusal, RemoteMemory, Work, WorkError,
    await_event,
};

use super::scene::*;

fn fetched(scene: &mut Scene) -> Checked<Result<u64, WorkError>> {
    await_event!(scene, CLIENT, Event::Fetched { result, .. } => result)
}

#[test]
fn one_whose_answer_is_lost_runs_once_and_is_unknown_only_if_the_connection_breaks() -> Checked {
    for heals in [true, false] {
        let mut scene = Scene::new(Profile::Roce)?;
        let (client, server) = scene.link(0)?;
        let region = scene.domain(server)?.expose(8, Access::RemoteAtomic)?;
        scene.hold(&[Kind::Acknowledge]);
        scene[client].atomic(client.connection, region.remote(), Atomic::FetchAdd(5), 0)?;
        scene.run_for(MS)?;
        scene.network.strike(Fault::Partition(scene.hosts[SERVER].id(), scene.hosts[CLIENT].id()));
        scene.network.release();
        if heals {
            scene.run_for(SECOND)?;
            scene.network.strike(Fault::Heal);
        }
        let result = fetched(&mut scene)?.map_err(WorkError::may_have_run);
        assert_eq!((result, region.word(0)?.load()), (if heals { Ok(0) } else { Err(true) }, 5));
    }
    Ok(())
}

#[test]
fn a_fenced_one_leaves_the_read_before_it_the_old_value() -> Checked {
    let mut scene = Scene::new(Profile::InfiniBand)?;
    let (client, server) = scene.link(0)?;
    let region = scene.domain(server)?.expose(8, Access::RemoteAll)?;
    let sink = scene.domain(client)?.allocate(8)?;
    scene[client].read(client.connection, sink, region.remote(), 0)?;
    scene[client].post(
        client.connection,
        Work::atomic(region.remote(), Atomic::FetchAdd(1)).fence(),
        0,
    )?;
    assert_eq!((scene.contents(client, Opcode::Read)?, fetched(&mut scene)?), (vec![0; 8], Ok(0)));
    assert_eq!(
        scene[client].counters().connections[0].traffic.succeeded(Opcode::FetchAdd).operations,
        1
    );
    drop(region);
    scene.finish()
}

#[test]
fn what_cannot_work_is_refused_and_the_connection_goes_on() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (client, server) = scene.link(0)?;
    let mut buffer = scene.buffer(server, &[0; 32])?;
    let (odd, shared) = (buffer.split_off(4)?, scene.buffer(server, &[0; 8])?.freeze());
    for (buffer, error) in
        [(Buffers::from(odd), Refusal::Misaligned.into()), (shared.into(), Error::ReadOnlyBuffer)]
    {
        let exposed = scene[server].expose(server.connection, buffer, Access::RemoteAtomic, 0);
        assert_eq!(exposed.map_err(Error::from), Err(error));
    }
    let region = scene.domain(server)?.expose(12, Access::RemoteAtomic)?;
    assert_eq!(region.word(1).unwrap_err(), Refusal::Misaligned.into());
    assert!(matches!(region.word(8), Err(Error::OutOfBounds { needed: 16, available: 12 })));
    let with_data = Work::atomic(region.remote(), Atomic::FetchAdd(1)).immediate(1);
    let (error, buffers) =
        scene[client].post(client.connection, with_data, 0).unwrap_err().into_parts();
    assert!(error == Refusal::ImmediateUnsupported.into() && matches!(buffers, Buffers::None));
    scene.exchange(client, server)
}

#[test]
fn a_roce_device_may_have_none() -> Checked {
    let mut scene = Scene::new(DeviceSpec::new(Profile::Roce).without_atomics())?;
    let (client, _) = scene.link(0)?;
    let posted =
        scene[client].atomic(client.connection, RemoteMemory::new(0, 8, 1), Atomic::FetchAdd(1), 0);
    assert_eq!(posted, Err(Refusal::AtomicsUnsupported.into()));
    scene.finish()
}
