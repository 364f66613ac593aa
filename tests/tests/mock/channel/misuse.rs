//! Calls that make no sense get a typed error, their memory back, and change nothing.

use std::time::Duration;

use verbatim_mock::Profile;
use verbatim_rdma::channel::{ChannelConfig, Filter};
use verbatim_rdma::{Access, Config, ConfigError, Error, Protection, Refusal};
use verbatim_tests::channel::{A, B, Pair, config, pattern};

use super::assert_nothing_is_left;

#[test]
fn a_config_that_cannot_work_is_refused_before_anything_is_allocated() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let good = ChannelConfig::new();
    let bad = [
        good.packet_size(127),
        good.idle_packet_size(127),
        good.packet_size(65_537),
        good.window(2, 8),
        good.window(8, 7),
        good.window(8, u16::MAX),
        good.eager_limit(u32::MAX),
        good.message_budget(1023),
        good.stream_budget(u32::MAX),
        good.keepalive(Some(Duration::ZERO)),
        good.close_timeout(Duration::ZERO),
    ];
    for channel in bad {
        assert!(
            matches!(rig[A].open(config(channel)), Err(Error::Refused(Refusal::Config(_)))),
            "{channel:?}"
        );
    }
    let too_long = ConfigError::PrivateDataTooLong { length: 17, limit: 16 };
    assert_eq!(rig[A].open(config(good).private_data([0; 17])), Err(too_long.into()));
}

#[test]
fn each_misplaced_call_is_refused_and_the_channel_goes_on() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let [a, b] = rig.open(ChannelConfig::new().message_limit(20_000));
    let raw = rig[A].open(Config::new()).unwrap();
    let [one, two, three] = [(); 3].map(|()| rig.copy_of(A, a, b"x"));
    let end = &mut rig[A];
    let refusals: [(Error, Error); 11] = [
        (end.send_copy(raw, 0, b"x").unwrap_err(), Refusal::NotChannel.into()),
        (end.finish(raw).unwrap_err(), Refusal::NotChannel.into()),
        (end.peek(Filter::ANY.on(raw)).unwrap_err(), Refusal::NotChannel.into()),
        (end.send(a, one, 0).unwrap_err().into(), Refusal::IsChannel.into()),
        (end.proceed(a).unwrap_err(), Refusal::IsChannel.into()),
        (end.send_copy(b, 0, b"x").unwrap_err(), Refusal::StaleHandle.into()),
        (
            end.receive_message(Filter::ANY.on(b), vec![0], 0).unwrap_err().into(),
            Refusal::StaleHandle.into(),
        ),
        (
            end.receive_message(Filter::ANY, two.freeze(), 0).unwrap_err().into(),
            Error::ReadOnlyBuffer,
        ),
        (end.grant(a, three, Access::Local, 0).unwrap_err().into(), Refusal::NotAllowed.into()),
        (
            end.grant(a, verbatim_rdma::Buffers::None, Access::RemoteRead, 0).unwrap_err().into(),
            Refusal::EmptyBuffer.into(),
        ),
        (
            end.send_copy(a, 0, &[0; 16_385]).unwrap_err(),
            Refusal::NotEager { length: 16_385, limit: 16_384 }.into(),
        ),
    ];
    refusals.into_iter().for_each(|(got, expected)| assert_eq!(got, expected));

    let (error, payload) = end.send_message(a, 0, pattern(0, 20_001), 0).unwrap_err().into_parts();
    assert_eq!(error, Refusal::MessageTooLong { length: 20_001, limit: 20_000 }.into());
    assert!(payload.into_vec() == pattern(0, 20_001));
    end.send_message(a, 0, pattern(0, 20_000), 0).unwrap();
    assert!(rig.receive(B, Filter::ANY) == Ok(pattern(0, 20_000)));
    assert_nothing_is_left(rig);
}

#[test]
fn a_buffer_of_another_protection_domain_still_sends_and_receives() {
    let mut rig = Pair::mock(0, Profile::Iwarp);
    let [a, b] = rig.open(ChannelConfig::new());
    let [private, _] = rig
        .open_with([(); 2].map(|()| config(ChannelConfig::new()).protection(Protection::Private)));
    let (source, sink) = (rig.copy_of(A, a, &pattern(0, 50_000)), rig.buffer(B, b, 50_000));
    rig[A].send_message(private, 0, source.freeze(), 0).unwrap();
    rig[B].receive_message(Filter::ANY, sink, 0).unwrap();
    assert!(rig.received(B).2.into_vec() == pattern(0, 50_000));
    assert_nothing_is_left(rig);
}

#[test]
fn dropping_an_endpoint_frees_the_buffers_of_receives_that_still_wait() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let [_, b] = rig.open(ChannelConfig::new());
    let pool = rig[B].domain(b).unwrap().pool(64, 1).unwrap();
    rig[B].receive_message(Filter::ANY, pool.allocate().unwrap(), 0).unwrap();
    drop(rig);
    assert_eq!(pool.available(), 1);
}
