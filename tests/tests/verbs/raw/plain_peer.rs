//! Invalidation in both directions, with a peer that is written in C on plain verbs.

use std::process::{Command, Stdio};

use verbatim_rdma::{Access, Event, KeyConfig, Opcode, RemoteMemory, Work, await_event};

use super::*;

/// Using an old key ends the connection, so only one side can try.
fn invalidate_both_keys(peer_retries: bool) -> Checked {
    let (mut rig, address) = listening(Verbs::open()?)?;
    let mut peer = Command::new(std::env::var("VERBATIM_BIN")? + "/tests/plain-invalidate")
        .args([address.ip().to_string(), address.port().to_string()])
        .arg(if peer_retries { "retry" } else { "wait" })
        .stdin(Stdio::piped())
        .spawn()?;
    let end @ End { connection, .. } = rig.accept(SERVER, Config::new())?;
    rig.set_up(end, 2)?;
    let message = rig.contents(end, Opcode::Receive)?;
    let &[address, key] = message.as_chunks().0 else { return Err("a bad message".into()) };
    let theirs = RemoteMemory::new(u64::from_ne_bytes(address), 8, u64::from_ne_bytes(key) as u32);

    let (lent, key) = (rig.buffer(end, &[0; 8])?, KeyConfig::new(Access::RemoteReadWrite));
    rig[end].expose(connection, lent, key.invalidatable(true), 5)?;
    let ours = await_event!(rig, SERVER, Event::Exposed { remote, .. } => remote)?;
    let range = [ours.address(), ours.key().into()].map(u64::to_ne_bytes).concat();
    let (bytes, range) = (rig.buffer(end, b"verbatim")?, rig.buffer(end, &range)?);
    rig[end].write(connection, bytes, theirs, 0)?;
    rig[end].post(connection, Work::send_invalidate(range, theirs), 0)?;

    assert_eq!(rig.contents(end, Opcode::Receive)?, b"plainly!");
    let told =
        rig.inboxes[SERVER].iter().any(|it| matches!(it, Event::Invalidated { context: 5, .. }));
    assert_eq!(told, !is_iwarp());
    rig.send(end, b"seen", 0)?;
    if !peer_retries {
        rig.done(end, Opcode::Send)?.result?;
        let sink = rig.buffer(end, &[0; 8])?;
        rig[end].read(connection, sink, theirs, 0)?;
        assert!(rig.done(end, Opcode::Read)?.result.is_err());
    }
    rig.released(end)?;
    let back = await_event!(rig, SERVER, Event::Revoked { context: 5, result: Ok(()), buffers, .. } => buffers)?;
    assert_eq!(back.into_buffer().as_deref(), Some(&b"plainly!"[..]));
    assert!(peer.wait()?.success());
    rig.shut_down()
}

#[test]
#[ignore = "needs a device"]
fn our_old_key_fails_once_the_peer_has_invalidated_it() -> Checked {
    invalidate_both_keys(true)
}

#[test]
#[ignore = "needs a device"]
fn the_peers_old_key_fails_once_we_have_invalidated_it() -> Checked {
    invalidate_both_keys(false)
}
