//! What wakes a preempted endpoint. Like a completion channel, it is a descriptor that rings
//! once for each arming, and must be read before it is armed again.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::task::Wake;

use mio::unix::pipe;

#[derive(Debug)]
pub(super) struct Bell(pipe::Sender, pipe::Receiver);

impl Bell {
    pub fn new(registry: &mio::Registry) -> io::Result<Self> {
        let (sender, mut receiver) = pipe::new()?;
        registry.register(&mut receiver, mio::Token(0), mio::Interest::READABLE)?;
        Ok(Self(sender, receiver))
    }

    /// Reads its event, and says whether it had one.
    pub fn silence(&self) -> bool {
        (&self.1).read(&mut [0]).is_ok()
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        (&self.0).write_all(&[0]).expect("a pipe that holds at most one byte takes it");
    }
}
