//! Two endpoints with a channel between them, and the scenarios that run on any backend.

pub mod closing;
pub mod grants;
pub mod messages;
pub mod pages;
mod pair;
pub mod stream;

pub use pair::{A, B, Pair, config, pattern};

/// Makes a test of each scenario. `$run` is given its body, and `$attribute` goes on each test.
#[macro_export]
macro_rules! channel_scenarios {
    ($(#[$attribute:meta])* $run:path) => {
        $crate::channel_scenarios!(@each [$(#[$attribute])*] $run:
            messages::twenty_sizes_arrive_by_tag_and_each_side_closes_as_it_should,
            messages::every_size_at_a_threshold_arrives_whole_in_every_kind_of_memory,
            messages::vectored_messages_arrive_whole_however_each_side_cuts_them,
            messages::a_receive_that_is_too_short_gives_the_length_and_consumes_nothing,
            messages::a_small_message_does_not_overtake_a_large_one,
            messages::a_small_message_passes_a_large_one_that_its_receive_could_not_take,
            messages::a_claimed_message_is_no_other_receive_s_until_it_is_given_back,
            messages::a_slow_reader_slows_its_sender_and_loses_nothing,
            messages::the_smallest_windows_carry_more_than_they_hold_both_ways,
            messages::large_messages_arrive_where_reads_are_turned_off,
            messages::a_cancelled_large_send_comes_back_as_never_sent,
            stream::each_direction_of_the_stream_carries_its_bytes_and_then_ends,
            grants::a_peer_reads_writes_and_releases_granted_memory,
            grants::a_recalled_grant_returns_and_its_handle_is_refused,
            grants::atomics_run_on_a_grant_that_allows_them_or_are_refused_by_a_device_without,
            pages::a_message_of_many_pages_is_read_and_from_a_readable_pool_not_registered,
            pages::a_grant_of_many_pages_is_one_range,
            pages::a_batch_has_one_event_and_a_status_for_each_piece,
            closing::a_side_that_has_shut_down_still_receives,
            closing::a_message_sent_before_a_close_is_received_after_it,
            closing::two_sides_that_close_at_once_both_deliver_everything,
            closing::a_forced_close_is_a_reset_and_what_had_arrived_can_be_read,
        );
    };
    (@each $attributes:tt $run:path: $($module:ident::$name:ident,)*) => {
        $($crate::channel_scenarios!(@one $attributes $run: $module::$name);)*
    };
    (@one [$($attribute:tt)*] $run:path: $module:ident::$name:ident) => {
        #[test]
        $($attribute)*
        fn $name() {
            $run($crate::channel::$module::$name);
        }
    };
}
