use std::sync::mpsc;
use std::time::Instant;

use verbatim_rdma::backend::action::Done;

use super::*;

fn job(step: u64, optional: Option<Call>, call: impl FnOnce() + Send + 'static) -> Job {
    Job {
        ticket: Ticket { owner: Owner::Engine, step },
        optional,
        call: Box::new(|| {
            call();
            Ok(Done::Nothing)
        }),
    }
}

/// Occupies a thread until the returned sender is dropped.
fn occupy(workers: &Workers, step: u64) -> mpsc::Sender<()> {
    let (release, released) = mpsc::channel();
    let (start, started) = mpsc::channel();
    workers.run(job(step, Some(Call::Connect), move || {
        start.send(()).unwrap();
        released.recv().unwrap_err();
    }));
    started.recv().unwrap();
    release
}

fn next(mailbox: &Mailbox) -> (u64, Outcome) {
    let start = Instant::now();
    loop {
        if let Some(Mail::Report(Report::Outcome(ticket, outcome))) = mailbox.receive() {
            return (ticket.step, outcome);
        }
        assert!(start.elapsed() < Duration::from_secs(60), "no outcome came");
        std::thread::yield_now();
    }
}

#[test]
fn a_job_beyond_the_limit_waits_for_a_free_thread() {
    let mailbox = Arc::new(Mailbox::default());
    let workers = Workers::new(2, Arc::clone(&mailbox));
    let (first, _second) = (occupy(&workers, 0), occupy(&workers, 1));
    workers.run(job(2, None, || {}));
    assert_eq!(lock(&workers.shared.state).threads, 2);
    assert!(!mailbox.has_mail());

    drop(first);
    assert_eq!(next(&mailbox), (0, Ok(Done::Nothing)));
    assert_eq!(next(&mailbox), (2, Ok(Done::Nothing)));
}

#[test]
fn only_optional_jobs_that_have_not_started_are_withdrawn() {
    let mailbox = Arc::new(Mailbox::default());
    let workers = Workers::new(1, Arc::clone(&mailbox));
    let running = occupy(&workers, 0);
    workers.run(job(1, None, || {}));
    workers.run(job(2, Some(Call::Connect), || panic!("it was withdrawn")));

    workers.withdraw(|_| true);
    let cancelled = Failure::new(Call::Connect, Errno::ECANCELED);
    assert_eq!(next(&mailbox), (2, Err(cancelled)));
    drop(running);
    assert_eq!(next(&mailbox), (0, Ok(Done::Nothing)));
    assert_eq!(next(&mailbox), (1, Ok(Done::Nothing)));
}

#[test]
fn a_burst_of_calls_that_all_block_gets_a_thread_for_each() {
    let mailbox = Arc::new(Mailbox::default());
    let workers = Workers::new(8, Arc::clone(&mailbox));
    // The later rounds find the threads asleep.
    for round in 0..20 {
        let all = Arc::new(std::sync::Barrier::new(8));
        for step in 0..8 {
            let all = Arc::clone(&all);
            workers.run(job(step, None, move || _ = all.wait()));
        }
        assert_eq!((0..8).map(|_| next(&mailbox).0).sum::<u64>(), 28, "round {round}");
    }
}

#[test]
fn a_worker_blocks_signals_and_its_starter_goes_on_taking_them() {
    fn blocks_sigterm() -> bool {
        // SAFETY: zeros are a valid set, and without a new mask the call only writes the old one.
        unsafe {
            let mut mask = std::mem::zeroed();
            libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut mask);
            libc::sigismember(&mask, libc::SIGTERM) == 1
        }
    }
    let (workers, (tell, told)) = (Workers::new(1, Arc::default()), mpsc::channel());
    workers.run(job(0, None, move || tell.send(blocks_sigterm()).unwrap()));
    assert!(told.recv().unwrap() && !blocks_sigterm());
}
