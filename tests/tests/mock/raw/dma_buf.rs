//! Memory that only a device can reach. A file stands for the dma-buf, and a touch by the CPU is a crash.

use std::fs::File;
use std::os::unix::fs::FileExt;

use verbatim_mock::Profile;
use verbatim_rdma::channel::{ChannelConfig, Filter};
use verbatim_rdma::failure::{Call, Errno};
use verbatim_rdma::{Access, Buffers, Config, Error, Event, OpaqueBuffer, Opcode, await_event};

use super::scene::*;

const SIZE: usize = 20_000;

fn gpu() -> Checked<File> {
    let file = tempfile::tempfile()?;
    file.write_all_at(&pattern(SIZE, 1), 0)?;
    Ok(file)
}

fn part(
    scene: &Scene,
    end: End,
    gpu: &File,
    offset: u64,
    length: usize,
) -> Result<OpaqueBuffer, Error> {
    // SAFETY: a test looks at its file only while no operation has it.
    unsafe { scene[end].domain(end.connection)?.register_dma_buf(gpu, offset, length) }
}

fn bytes(gpu: &File) -> Checked<Vec<u8>> {
    let mut bytes = vec![0; SIZE];
    gpu.read_exact_at(&mut bytes, 0)?;
    Ok(bytes)
}

#[test]
fn it_is_sent_received_into_read_into_and_written_from() -> Checked {
    for (profile, length) in [(Profile::Roce, 5), (Profile::InfiniBand, 6000)] {
        let (mut scene, gpu, mut expected) = (Scene::new(profile)?, gpu()?, pattern(SIZE, 1));
        let (client, server) = scene.link(0)?;
        let (source, sink) =
            (part(&scene, client, &gpu, 7, length)?, part(&scene, server, &gpu, 7000, length)?);
        scene[server].receive(server.connection, sink, 0)?;
        scene[client].send(client.connection, source, 0)?;
        assert_eq!(scene.done(server, Opcode::Receive)?.result?.length as usize, length);
        expected.copy_within(7..7 + length, 7000);

        let region = scene.domain(server)?.expose(length, Access::RemoteReadWrite)?;
        let (source, sink) = (
            scene.done(client, Opcode::Send)?.buffers,
            part(&scene, client, &gpu, 13_999, length)?,
        );
        scene[client].write(client.connection, source, region.remote(), 0)?;
        scene[client].read(client.connection, sink, region.remote(), 0)?;
        scene.done(client, Opcode::Read)?.result?;
        expected.copy_within(7..7 + length, 13_999);
        assert!(bytes(&gpu)? == expected);
        drop(region);
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn a_part_that_is_exposed_or_granted_opens_just_its_own_bytes_after_the_descriptor_is_closed()
-> Checked {
    for config in [Config::new(), Config::new().channel(ChannelConfig::new())] {
        let (mut scene, gpu, mut expected) = (Scene::new(Profile::Roce)?, gpu()?, pattern(SIZE, 1));
        let client = scene.start(config.clone())?;
        let is_raw = config.chosen_channel().is_none();
        if is_raw {
            scene.set_up(client, 0)?;
        }
        let server = scene.accept(SERVER, config)?;
        if is_raw {
            scene.set_up(server, 0)?;
        }
        scene.ready(server)?;
        let tail = part(&scene, server, &gpu.try_clone()?, 100, 9000)?.split_off(5000)?;
        let source = scene.buffer(client, &[9; 4000])?;
        if is_raw {
            let exposure = scene[server].expose(server.connection, tail, Access::RemoteWrite, 0)?;
            let remote = await_event!(scene, SERVER, Event::Exposed { remote, .. } => remote)?;
            assert!(scene[server].exposed(exposure).is_none() && remote.len() == 4000);
            scene[client].write(client.connection, source, remote, 0)?;
            scene.done(client, Opcode::Write)?.result?;
        } else {
            scene[server].grant(server.connection, tail, Access::RemoteWrite, 0)?;
            let handle = await_event!(scene, SERVER, Event::Granted { handle, .. } => handle)?;
            scene.run_for(MS)?;
            scene[client].write_granted(client.connection, source, handle, 0)?;
            await_event!(scene, CLIENT, Event::Transferred { result, .. } => result)??;
            // Any other write as short as this would go inline.
            let short = part(&scene, client, &gpu, 5100, 8)?;
            scene[client].write_granted(client.connection, short, handle, 0)?;
            await_event!(scene, CLIENT, Event::Transferred { result, .. } => result)??;
            let room = Buffers::from(part(&scene, server, &gpu, 0, 64)?);
            let refused = scene[server].receive_message(Filter::ANY, room, 0).map_err(Error::from);
            assert_eq!(refused, Err(Error::OpaqueBuffer));
        }
        expected[5100..9100].fill(9);
        assert!(bytes(&gpu)? == expected);
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn a_bad_range_or_a_device_without_it_is_refused() -> Checked {
    let gpu = gpu()?;
    for (profile, offset, errno) in
        [(Profile::Roce, 1, Errno::EINVAL), (Profile::Iwarp, 0, Errno::EOPNOTSUPP)]
    {
        let mut scene = Scene::new(profile)?;
        let (client, _) = scene.link(0)?;
        let Err(Error::Registration { failure, .. }) = part(&scene, client, &gpu, offset, SIZE)
        else {
            return Err("it was not refused".into());
        };
        assert_eq!((failure.call, failure.errno), (Call::RegDmabufMr, errno));
        for (offset, length) in [(0, 0), (u64::MAX, 1), (0, usize::MAX)] {
            assert_eq!(part(&scene, client, &gpu, offset, length).unwrap_err(), Error::BadSize);
        }
        scene.finish()?;
    }
    Ok(())
}
