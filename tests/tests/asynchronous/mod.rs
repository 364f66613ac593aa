//! The async API. The same scenarios run on the mock and on real verbs.

pub mod calls;
pub mod dropping;
pub mod ecosystem;
pub mod grpc;
pub mod raw;
pub mod services;

use std::net::SocketAddr;
use std::time::Duration;

use verbatim_rdma::tokio::{Channel, Endpoint, Listener, SendBackend};
use verbatim_rdma::{Config, ListenConfig};

/// Declares a test for each scenario, which `$run` gives its hosts.
macro_rules! scenarios {
    ($(#[$attribute:meta])* $run:ident) => {
        crate::asynchronous::scenarios! { @each [$(#[$attribute])*] $run:
            calls::twenty_sizes_arrive_by_tag_and_then_both_sides_close
            calls::masks_and_vectored_forms_match_and_peek_gives_the_length
            calls::granted_memory_is_read_written_and_returned
            calls::tasks_add_to_a_granted_word_unless_the_device_has_no_atomics
            calls::a_dropped_channel_delivers_what_it_had_accepted
            calls::a_forced_close_fails_every_future_that_waits
            calls::a_rejection_brings_its_data
            calls::many_tasks_share_a_channel_under_back_pressure
            dropping::a_dropped_receive_or_peek_consumes_nothing
            dropping::a_dropped_send_arrives_whole_or_not_at_all
            dropping::a_cancelled_send_knows_its_fate
            dropping::a_dropped_copy_or_stream_call_does_nothing
            dropping::dropped_grants_reads_and_writes_give_their_memory_back
            dropping::a_dropped_listen_connect_accept_or_close_leaves_nothing
            ecosystem::the_length_delimited_codec_runs_over_the_stream
            ecosystem::hyper_runs_over_the_stream
            grpc::tonics_unary_and_streaming_calls_pass
            raw::a_wire_format_of_ones_own_runs_with_exposure_and_a_full_queue
            raw::connections_share_a_receive_queue
            services::a_server_replies_after_its_client_has_finished_sending
            services::calls_are_answered_and_streamed_by_a_server_with_little_room
            services::a_deadline_a_token_and_a_drop_each_cancel_and_the_server_hears
            services::bytes_go_in_and_out_without_a_copy
            services::a_claim_keeps_a_message_until_it_is_dropped
            services::a_batch_moves_shared_pages_over_rails
        }
    };
    (@each $attributes:tt $run:ident: $($module:ident::$name:ident)*) => {
        $(crate::asynchronous::scenarios! { @one $attributes $run $module $name })*
    };
    (@one [$($attribute:tt)*] $run:ident $module:ident $name:ident) => {
        #[test]
        $($attribute)*
        fn $name() {
            $run(crate::asynchronous::$module::$name);
        }
    };
}
pub(crate) use scenarios;

/// Two endpoints, of which the server listens.
pub struct Hosts<B: SendBackend> {
    client: Endpoint<B>,
    server: Endpoint<B>,
    listener: Listener<B>,
}

impl<B: SendBackend> Hosts<B> {
    /// The client's end of a new channel, and the server's.
    async fn pair(&self) -> (Channel<B>, Channel<B>) {
        self.pair_with(Config::new()).await
    }

    async fn pair_with(&self, config: Config) -> (Channel<B>, Channel<B>) {
        let config = config.timeout(LIMIT);
        let near = self.client.connect(self.listener.address(), config.clone());
        let (near, far) = tokio::try_join!(near, self.listener.accept(config)).unwrap();
        far.ready().await.unwrap();
        (near, far)
    }
}

/// Only a lost wake-up takes this long.
const LIMIT: Duration = Duration::from_secs(120);

/// Runs a scenario as a task, which proves that its futures are `Send`. Then every task must end.
pub fn run<B: SendBackend, F: Future<Output = ()> + Send + 'static>(
    threads: usize,
    [client, server]: [B; 2],
    address: SocketAddr,
    scenario: impl FnOnce(Hosts<B>) -> F,
) {
    let mut builder = match threads {
        1 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    let runtime = builder.worker_threads(threads).enable_all().build().unwrap();
    let whole = async {
        let [client, server] = [client, server].map(|backend| Endpoint::new(backend).unwrap());
        let listener = server.listen(address, ListenConfig::new().timeout(LIMIT)).await.unwrap();
        tokio::spawn(scenario(Hosts { client, server, listener })).await.unwrap();
        eventually(|| runtime.metrics().num_alive_tasks() == 0).await;
    };
    runtime.block_on(async { tokio::time::timeout(LIMIT, whole).await }).expect("it hangs");
}

async fn eventually(condition: impl Fn() -> bool) {
    while !condition() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// Bytes that differ by seed, with a period that no packet size divides.
fn pattern(seed: usize, length: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).map(|index| (index * 7 + seed) as u8).collect();
    let mut bytes = period.repeat(length / 251 + 1);
    bytes.truncate(length);
    bytes
}
