//! Two guests on two rails. Guest a shares its memory, and guest b takes a link away under a batch.

use std::env;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use verbatim_rdma::channel::{Filter, Piece};
use verbatim_rdma::tokio::{Channel, Endpoint};
use verbatim_rdma::{Access, Cause, Config, ListenConfig, Opcode, Setup};
use verbatim_tests::channel::pattern;
use verbatim_verbs::Verbs;

const PAGE: usize = 64 << 10;
const PAGES: usize = 128;
const PORT: u16 = 7497;

fn run(program: &str, arguments: &[&str]) {
    assert!(Command::new(program).args(arguments).status().unwrap().success());
}

fn config() -> Config {
    Config::new().timeout(Duration::from_secs(30))
}

async fn serve(endpoint: Endpoint<Verbs>) {
    let listener =
        endpoint.listen((Ipv4Addr::UNSPECIFIED, PORT).into(), ListenConfig::new()).await.unwrap();
    run("lab-barrier", &["batches"]);
    let rails = listener.accept_rails(config()).await.unwrap();
    let first = rails.channel().await.unwrap();
    let memory = first.domain().unwrap().expose(PAGE * PAGES, Access::Local).unwrap();
    rails.share(memory.clone(), Access::RemoteReadWrite).unwrap();
    for round in 0..2 {
        first.receive_vec(Filter::tag(round)).await.unwrap();
        let mut page = vec![0; PAGE];
        for index in 0..PAGES {
            memory.copy_out(index * PAGE, &mut page).unwrap();
            assert!(page == pattern(round + index as u64, PAGE), "page {index} in round {round}");
        }
        first.send_copy(round, &[]).await.unwrap();
    }
    assert_eq!(rails.closed().await, Ok(Cause::Goodbye));
}

async fn write(endpoint: Endpoint<Verbs>) {
    let server = SocketAddr::new(env::var("VERBATIM_LAB_PEER").unwrap().parse().unwrap(), PORT);
    run("lab-barrier", &["batches"]);
    let rails = endpoint.connect_rails(Setup::Cm, server, config()).await.unwrap();
    let (first, share) = (rails.next_channel().await.unwrap(), rails.shared(0).await.unwrap());
    let pool = first.domain().unwrap().pool(PAGE, PAGES).unwrap();
    let written = |rail: &Channel<Verbs>| {
        let counters = endpoint
            .counters()
            .connections
            .into_iter()
            .find(|it| it.connection == rail.connection());
        counters.unwrap().traffic.succeeded(Opcode::Write).bytes
    };
    for round in 0..2 {
        let second = rails.next_channel().await.unwrap();
        let place = |index: usize| share.slice((index * PAGE) as u64, PAGE as u64).unwrap();
        let piece = |index| {
            Piece::write(pool.copy_of(&pattern(round + index as u64, PAGE)).unwrap(), place(index))
        };
        let cut = async {
            while written(&second) == 0 {
                sleep(Duration::from_millis(1)).await;
            }
            if round == 0 {
                run("ip", &["link", "set", "rail1", "down"]);
            }
        };
        let (pieces, ()) = tokio::join!(rails.transfer_all((0..PAGES).map(piece).collect()), cut);
        assert!(pieces.unwrap().iter().all(|piece| piece.status.is_ok()));
        if round == 0 {
            assert_eq!(rails.channels().len(), 1, "the batch ended before the rail did");
            println!("the second rail ended: {}", second.closed().await.unwrap());
            run("ip", &["link", "set", "rail1", "up"]);
        }
        first.send_copy(round, &[]).await.unwrap();
        first.receive_vec(Filter::tag(round)).await.unwrap();
    }
    rails.finish().await.unwrap();
}

#[tokio::test]
#[ignore = "needs two guests with two rails"]
async fn a_rail_goes_down_under_a_batch_and_comes_back_and_every_byte_is_right() {
    let (endpoint, serves) = (
        Endpoint::new(Verbs::open().unwrap()).unwrap(),
        env::var("VERBATIM_LAB_ROLE").unwrap() == "a",
    );
    let part = async { if serves { serve(endpoint).await } else { write(endpoint).await } };
    timeout(Duration::from_secs(180), part).await.expect("it hangs");
}
