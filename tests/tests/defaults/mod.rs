//! What a program with default settings can count on, at the public API and in real time.

pub mod calls;
pub mod peers;
pub mod service;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use verbatim_rdma::channel::ChannelConfig;
use verbatim_rdma::tokio::{Channel, Endpoint, Listener, SendBackend};
use verbatim_rdma::{Config, Connection, Event, ListenConfig};
use verbatim_tests::channel::config;
pub use verbatim_tests::channel::pattern;

/// Declares a test for each scenario, which `$run` gives its site.
macro_rules! scenarios {
    ($(#[$attribute:meta])* $run:ident) => {
        crate::defaults::scenarios! { @each [$(#[$attribute])*] $run:
            calls::four_tasks_that_receive_from_one_channel_lose_nothing
            calls::what_a_peek_showed_is_received_although_its_send_times_out
            calls::a_receive_that_is_dropped_again_and_again_moves_its_bytes_once
            calls::a_call_is_answered_past_replies_that_nobody_reads
            calls::what_is_put_back_stops_at_the_backlog_limit_and_both_sides_hear_of_that
            calls::waiting_senders_go_in_turn_and_one_that_is_not_polled_holds_nobody_up
            calls::peers_that_each_send_before_they_receive_get_through
            peers::what_a_program_has_sent_arrives_although_it_exits_at_once
            peers::a_flush_waits_until_the_peer_has_the_bytes
            peers::a_stalled_client_holds_neither_a_shared_receive_nor_a_cancel
            peers::a_busy_program_is_not_given_up
            peers::a_key_opens_nothing_to_another_client_unless_the_server_shares
            service::a_key_value_service_answers_right_beside_a_hostile_client
        }
    };
    (@each $attributes:tt $run:ident: $($module:ident::$name:ident)*) => {
        $(crate::defaults::scenarios! { @one $attributes $run $module $name })*
    };
    (@one [$($attribute:tt)*] $run:ident $module:ident $name:ident) => {
        #[test]
        $($attribute)*
        fn $name() {
            $run(crate::defaults::$module::$name);
        }
    };
}
pub(crate) use scenarios;

/// Only a call that never ends takes this long.
const LIMIT: Duration = Duration::from_secs(300);

/// A server's host and a client's, on which a test can open any number of endpoints.
pub struct Site<B> {
    pub server: Arc<dyn Fn() -> B + Send + Sync>,
    pub client: Arc<dyn Fn() -> B + Send + Sync>,
    /// Of the server's host, with port zero.
    pub address: SocketAddr,
}

impl<B> Clone for Site<B> {
    fn clone(&self) -> Self {
        Self { server: Arc::clone(&self.server), client: Arc::clone(&self.client), ..*self }
    }
}

impl<B: SendBackend> Site<B> {
    pub async fn listen(&self) -> (Endpoint<B>, Listener<B>) {
        let server = Endpoint::new((self.server)()).unwrap();
        let listener = server.listen(self.address, ListenConfig::new()).await.unwrap();
        (server, listener)
    }

    /// A new client's end of a channel, and the server's.
    pub async fn join(&self, listener: &Listener<B>, config: Config) -> (Channel<B>, Channel<B>) {
        let client = Endpoint::new((self.client)()).unwrap();
        let near = client.connect(listener.address(), config.clone());
        let (near, far) = tokio::try_join!(near, listener.accept(config)).unwrap();
        far.ready().await.unwrap();
        (near, far)
    }

    pub async fn pair(&self) -> (Channel<B>, Channel<B>) {
        self.join(&self.listen().await.1, Config::new()).await
    }

    /// The same with a client that runs only when the test polls it.
    pub async fn join_by_hand(
        &self,
        listener: &Listener<B>,
        channel: ChannelConfig,
    ) -> (verbatim_rdma::Endpoint<B>, Connection, Channel<B>) {
        let mut client = verbatim_rdma::Endpoint::new((self.client)()).unwrap();
        let near = client.connect(listener.address(), config(channel)).unwrap();
        let far = async {
            let far = listener.accept(config(channel)).await.unwrap();
            far.ready().await.unwrap();
            far
        };
        let ready = until(&mut client, |event| matches!(event, Event::Ready { .. }).then_some(()));
        let (far, ()) = tokio::join!(far, ready);
        client.flush();
        (client, near, far)
    }
}

/// Polls an endpoint until `pick` takes one of its events.
pub async fn until<T>(
    endpoint: &mut verbatim_rdma::Endpoint<impl SendBackend>,
    mut pick: impl FnMut(Event) -> Option<T>,
) -> T {
    loop {
        if let Some(picked) = std::iter::from_fn(|| endpoint.poll_event()).find_map(&mut pick) {
            return picked;
        }
        moments(1).await;
    }
}

pub async fn moments(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
}

/// Runs a program to its end, and shuts its runtime down as a return from `main` does.
pub fn main<T>(program: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(LIMIT, program).await }).expect("it hangs")
}
