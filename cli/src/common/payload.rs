//! Memory for a channel's messages.

use verbatim_rdma::backend::Backend;
use verbatim_rdma::channel::{ChannelConfig, Payload};
use verbatim_rdma::{Connection, Endpoint, Error};

/// `size` zeros. They are registered only if a message of that size is not copied anyway.
pub fn payload_for(
    endpoint: &Endpoint<impl Backend>,
    channel: Connection,
    size: u32,
) -> Result<Payload, Error> {
    if size <= ChannelConfig::EAGER_LIMIT {
        return Ok(vec![0; size as usize].into());
    }
    let mut buffer = endpoint.domain(channel)?.allocate(size as usize)?;
    buffer.resize(size as usize, 0)?;
    Ok(buffer.into())
}
