//! What a client asks of `verbatim serve`, in the private data of its connection request.
//!
//! | bytes | field |
//! |---|---|
//! | 4 | `vbtm` |
//! | 1 | version, 1 |
//! | 1 | service |
//! | 4 | message size, big-endian |
//!
//! A service that runs on a channel has this inside the channel's hello.
//! What follows is ignored, since rdma_cm pads. A rejection's data is the reason, as text.

use verbatim_rdma::channel::{self, Violation};

/// What the server is to do with a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    /// Send each message of a channel back.
    Echo = 1,
    /// Receive the messages of a channel, and answer those whose tags ask for it.
    Tagged = 2,
    /// Only hold a channel.
    Idle = 3,
    /// Answer each raw message with one of the same size.
    RawEcho = 4,
    /// Receive raw messages, and say when more may come.
    RawSink = 5,
    /// Open memory to reads and writes.
    RawMemory = 6,
    /// Only hold a raw connection.
    RawIdle = 7,
}

impl Service {
    const ALL: &[Self] = &[
        Self::Echo,
        Self::Tagged,
        Self::Idle,
        Self::RawEcho,
        Self::RawSink,
        Self::RawMemory,
        Self::RawIdle,
    ];

    const fn runs_on_a_channel(self) -> bool {
        matches!(self, Self::Echo | Self::Tagged | Self::Idle)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Request {
    pub service: Service,
    /// The longest message that the client will send.
    pub size: u32,
}

impl Request {
    /// The server pins memory on a client's word, so that word has a limit.
    pub const MAX_SIZE: u32 = 64 << 20;
    const MAGIC: &[u8] = b"vbtm";
    const VERSION: u8 = 1;

    pub fn encode(self) -> Vec<u8> {
        [Self::MAGIC, &[Self::VERSION, self.service as u8], &self.size.to_be_bytes()].concat()
    }

    /// The request in a client's private data. The error is the reason to reject with.
    pub fn find(private_data: &[u8]) -> Result<Self, &'static str> {
        let (request, on_channel) = match channel::greeting(private_data) {
            Ok(data) => (Self::decode(&data)?, true),
            Err(Violation::Magic) => (Self::decode(private_data)?, false),
            Err(_) => return Err("the server cannot use the client's channel hello"),
        };
        if request.service.runs_on_a_channel() == on_channel {
            Ok(request)
        } else {
            Err("the server has this service only on the other kind of connection")
        }
    }

    fn decode(data: &[u8]) -> Result<Self, &'static str> {
        let Some(&[version, service, a, b, c, d, ..]) = data.strip_prefix(Self::MAGIC) else {
            return Err("this is verbatim serve, which serves only the verbatim command");
        };
        let service = (Service::ALL.iter().copied())
            .find(|known| version == Self::VERSION && *known as u8 == service)
            .ok_or("the server is another version of verbatim, and lacks this service")?;
        match u32::from_be_bytes([a, b, c, d]) {
            size @ ..=Self::MAX_SIZE => Ok(Self { service, size }),
            _ => Err("the message size is above the server's limit"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_survives_padding_but_not_truncation() {
        for &service in Service::ALL {
            let request = Request { service, size: Request::MAX_SIZE };
            let mut data = request.encode();
            assert!((0..data.len()).all(|length| Request::decode(&data[..length]).is_err()));
            data.resize(56, 0);
            assert_eq!(Request::decode(&data), Ok(request));
        }
    }

    #[test]
    fn strangers_other_versions_and_oversize_requests_get_a_reason_that_fits_a_rejection() {
        for (data, words) in [
            (&b""[..], "only the verbatim command"),
            (b"GET / HTTP/1.1", "only the verbatim command"),
            (b"vbtm\x02\x01\0\0\0\x01", "another version"),
            (b"vbtm\x01\xff\0\0\0\x01", "another version"),
            (b"vbtm\x01\x01\x04\0\0\x01", "above the server's limit"),
            (b"vbtm\x01\x01\0\0\0\x01", "other kind of connection"),
        ] {
            let reason = Request::find(data).unwrap_err();
            assert!(reason.contains(words), "{reason}");
            assert!(reason.len() <= verbatim_rdma::PrivateDataLimits::PORTABLE.reject);
        }
    }
}
