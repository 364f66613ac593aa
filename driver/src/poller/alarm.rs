//! A one-shot timer that makes a poller ready, so that the user's loop needs no timeout.

pub(super) use imp::Alarm;

#[cfg(target_os = "linux")]
mod imp {
    use std::io;
    use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
    use std::task::Waker;
    use std::time::Duration;

    /// Setting it again clears it, so it is never read.
    #[derive(Debug)]
    pub struct Alarm(OwnedFd);

    impl Alarm {
        pub fn new(registry: &mio::Registry, token: mio::Token, _: &Waker) -> io::Result<Self> {
            let flags = libc::TFD_NONBLOCK | libc::TFD_CLOEXEC;
            // SAFETY: the call takes no pointer.
            let fd = unsafe { libc::timerfd_create(libc::CLOCK_MONOTONIC, flags) };
            if fd < 0 {
                return Err(io::Error::last_os_error());
            }
            // SAFETY: the descriptor is new, and nobody else has it.
            let alarm = Self(unsafe { OwnedFd::from_raw_fd(fd) });
            registry.register(&mut mio::unix::SourceFd(&fd), token, mio::Interest::READABLE)?;
            Ok(alarm)
        }

        /// `after` must not be zero, which would disarm it.
        pub fn set(&self, after: Option<Duration>) {
            let time = |duration: Duration| libc::timespec {
                tv_sec: duration.as_secs().min(i32::MAX as u64) as _,
                tv_nsec: duration.subsec_nanos() as _,
            };
            let it_value = time(after.unwrap_or_default());
            let setting = libc::itimerspec { it_interval: time(Duration::ZERO), it_value };
            // SAFETY: `setting` outlives the call, and the old value may be null. With a live
            // descriptor and a valid time it cannot fail.
            unsafe { libc::timerfd_settime(self.0.as_raw_fd(), 0, &setting, std::ptr::null_mut()) };
        }
    }
}

/// Only the mock runs here, so a thread is good enough.
#[cfg(not(target_os = "linux"))]
mod imp {
    use std::sync::mpsc::{self, RecvTimeoutError};
    use std::task::Waker;
    use std::time::Duration;
    use std::{io, thread};

    #[derive(Debug)]
    pub struct Alarm(mpsc::Sender<Duration>);

    impl Alarm {
        pub fn new(_: &mio::Registry, _: mio::Token, waker: &Waker) -> io::Result<Self> {
            let ((sender, settings), waker) = (mpsc::channel(), waker.clone());
            thread::Builder::new().name("verbatim-alarm".into()).spawn(move || {
                let mut after = Duration::MAX;
                loop {
                    after = match settings.recv_timeout(after) {
                        Ok(after) => after,
                        Err(RecvTimeoutError::Disconnected) => return,
                        Err(RecvTimeoutError::Timeout) => {
                            waker.wake_by_ref();
                            Duration::MAX
                        }
                    };
                }
            })?;
            Ok(Self(sender))
        }

        pub fn set(&self, after: Option<Duration>) {
            // The thread lives as long as the sender.
            let _ = self.0.send(after.unwrap_or(Duration::MAX));
        }
    }
}
