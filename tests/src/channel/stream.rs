//! The byte stream.

#![allow(missing_docs, reason = "each name is the sentence that it proves")]

use std::io::{ErrorKind, Read, Write};

use verbatim_rdma::Event;
use verbatim_rdma::backend::Backend;
use verbatim_rdma::channel::ChannelConfig;

use super::{A, B, Pair, pattern};

/// Each side acts only on its events, as an edge-triggered loop does.
pub fn each_direction_of_the_stream_carries_its_bytes_and_then_ends(rig: &mut Pair<impl Backend>) {
    let ends = rig.open(ChannelConfig::new());
    for (writer, reader) in [(A, B), (B, A)] {
        let bytes = pattern(writer as u64, 1_000_003);
        let (mut left, mut read, mut writable) = (&bytes[..], Vec::new(), true);
        rig.until(|rig| {
            writable |=
                rig.inboxes[writer].drain(..).any(|it| matches!(it, Event::Writable { .. }));
            let mut stream = rig[writer].stream(ends[writer]);
            while writable && !left.is_empty() {
                match stream.write(left) {
                    Ok(count) => left = &left[count..],
                    Err(error) if error.kind() == ErrorKind::WouldBlock => writable = false,
                    Err(error) => panic!("{error}"),
                }
            }
            if left.is_empty() {
                stream.shutdown().unwrap();
            }
            let readable =
                rig.inboxes[reader].drain(..).any(|it| matches!(it, Event::Readable { .. }));
            readable && rig[reader].stream(ends[reader]).read_to_end(&mut read).is_ok()
        });
        assert!(read == bytes);
        let error = rig[writer].stream(ends[writer]).write(b"more").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BrokenPipe);
    }
}
