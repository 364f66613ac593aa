//! Shares all its memory with each client, which it trusts, and tells them where values lie.

use std::sync::{Arc, Mutex};

use verbatim_rdma::calls::CallConfig;
use verbatim_rdma::tokio::{Channel, Endpoint, Listener, Rails, SendBackend};
use verbatim_rdma::{Access, Config, ExposedRegion};

use crate::Result;
use crate::protocol::{self, BAD_REQUEST, COMMIT, FULL, LOOK_UP, MISSING, RELEASE, RESERVE, Shape};
use crate::store::{Slots, Store};

#[derive(Debug)]
struct Session {
    store: Arc<Mutex<Store>>,
    shape: Shape,
    reading: Option<Arc<Slots>>,
    filling: Option<Slots>,
}

impl Session {
    fn run(&mut self, method: u16, request: &[u64]) -> std::result::Result<Vec<u8>, u16> {
        let (mut store, filled) = (self.store.lock().unwrap(), self.filling.take());
        self.reading = None;
        let slots = match (method, request) {
            (LOOK_UP, &[key]) => {
                &self.reading.insert(store.look_up(key).ok_or(MISSING)?).numbers[..]
            }
            (RESERVE, &[count]) if count <= self.shape.pages as u64 => {
                &self.filling.insert(store.reserve(count as usize).ok_or(FULL)?).numbers
            }
            (COMMIT, &[key]) => {
                store.commit(key, filled.ok_or(BAD_REQUEST)?);
                &[]
            }
            (RELEASE, []) => &[],
            _ => return Err(BAD_REQUEST),
        };
        let reply = protocol::encode(slots);
        #[cfg(test)]
        self.reading.take_if(|_| crate::tests::FORGETS_READERS.get());
        Ok(reply)
    }
}

/// Serves until the listener closes.
pub async fn serve<B: SendBackend>(
    endpoint: &Endpoint<B>,
    listener: &Listener<B>,
    shape: Shape,
) -> Result {
    let domain = endpoint.new_domain(endpoint.devices()?.first().ok_or("no device")?.id)?;
    let memory = domain.expose(shape.page * shape.pages, Access::Local)?;
    let store = Arc::new(Mutex::new(Store::new(shape.pages)));
    loop {
        match listener.accept_rails(Config::new()).await {
            Ok(rails) => {
                let session =
                    Session { store: Arc::clone(&store), shape, reading: None, filling: None };
                tokio::spawn(serve_client(rails, memory.clone(), session));
            }
            Err(error) if error.is_ended() => return Err(error.into()),
            Err(_) => {}
        }
    }
}

/// The lease lasts until every rail is gone, since the client can use its slots until then.
async fn serve_client(
    rails: Rails<impl SendBackend>,
    memory: ExposedRegion,
    session: Session,
) -> Result {
    let session = Arc::new(Mutex::new(session));
    rails.share(memory, Access::RemoteReadWrite)?;
    while let Some(rail) = rails.next_channel().await {
        tokio::spawn(serve_rail(rail, Arc::clone(&session)));
    }
    Ok(())
}

async fn serve_rail(rail: Channel<impl SendBackend>, session: Arc<Mutex<Session>>) -> Result {
    let mut requests = rail.serve(CallConfig::new().open_calls(1))?;
    while let Some(call) = requests.next().await {
        let request = protocol::decode(call.payload.as_slice().unwrap_or_default());
        let reply = session.lock().unwrap().run(call.method, &request);
        match reply {
            Ok(slots) => call.answer(slots).await?,
            Err(code) => call.fail(code).await?,
        }
    }
    Ok(())
}
