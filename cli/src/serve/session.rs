//! What the server does for one client.

use verbatim_rdma::backend::Backend;
use verbatim_rdma::{Endpoint, Error, Event};

pub trait Session<B: Backend> {
    /// Takes each event of its connection before `Ended`. An error ends only this connection.
    fn handle(&mut self, endpoint: &mut Endpoint<B>, event: Event) -> Result<(), Error>;
}
