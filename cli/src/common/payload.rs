//! Memory for a channel's messages.

use verbatim_rdma::backend::Backend;
use verbatim_rdma::channel::{ChannelConfig, Payload};
use verbatim_rdma::{Connection, Endpoint, Error};

/// `size` zeros. They are registered only if a message of that size is not copied anyway, and
/// locked memory has no limit that other clients would then meet.
pub fn payload_for(
    endpoint: &Endpoint<impl Backend>,
    channel: Connection,
    size: u32,
) -> Result<Payload, Error> {
    let domain = endpoint.domain(channel)?;
    let limited = endpoint.backend().host().pin_limit(domain.device()).is_some();
    if size <= ChannelConfig::EAGER_LIMIT || limited {
        return Ok(vec![0; size as usize].into());
    }
    let mut buffer = domain.allocate(size as usize)?;
    buffer.resize(size as usize, 0)?;
    Ok(buffer.into())
}
