//! Workers share a queue while they and the nodes are killed. `QUEUE_JOBS=100000` makes it a long run.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tidelog_client::{Client, ErrorKind, Job, Queue};
use tokio::runtime::Runtime;

use super::*;
use crate::harness::setting;

const WORKERS: usize = 20;

#[derive(Default)]
struct Ledger {
    handled: BTreeSet<u64>,
    /// Those whose acceptance has been acknowledged.
    accepted: BTreeSet<u64>,
    /// What must not have happened.
    faults: Vec<String>,
}

fn is_poison(number: u64) -> bool {
    number.is_multiple_of(100)
}

async fn handle(job: &Job, ledger: &Mutex<Ledger>) -> tidelog_client::Result<()> {
    let number = str::from_utf8(job.record().value().unwrap()).unwrap().parse().unwrap();
    if is_poison(number) {
        return job.release("it is poison").await;
    }
    {
        let ledger = &mut *ledger.lock().unwrap();
        ledger.handled.insert(number);
        if ledger.accepted.contains(&number) {
            ledger.faults.push(format!("job {number} has returned after its acceptance"));
        }
    }
    job.accept().await.map(|()| _ = ledger.lock().unwrap().accepted.insert(number))
}

async fn work(queue: Queue, ledger: Arc<Mutex<Ledger>>) {
    loop {
        let outcome = async { handle(&queue.next().await?, &ledger).await };
        match outcome.await {
            Err(error) if error.kind() != ErrorKind::LeaseLost => {
                ledger.lock().unwrap().faults.push(format!("a worker has failed: {error}"));
            }
            _ => {}
        }
    }
}

#[test]
fn each_good_job_is_handled_and_each_poisonous_one_is_a_dead_letter_once() {
    let jobs = setting("QUEUE_JOBS").unwrap_or(1500);
    let (mut cluster, runtime) = (Cluster::start(), Runtime::new().unwrap());
    cluster[0].ok("topic create jobs -p 3");
    // Enough attempts that no good job is given up on because its workers were killed.
    cluster[1].ok("queue create q jobs --lease 3s --backoff 0s --attempts 8");
    let ledger = Arc::new(Mutex::new(Ledger::default()));
    let queue = runtime.block_on(Client::connect(cluster.addresses())).unwrap().queue("q");
    let start = || runtime.spawn(work(queue.clone(), ledger.clone()));
    let mut workers = Vec::from_iter((0..WORKERS).map(|_| start()));

    let rounds = 3 * (1 + jobs / 20_000);
    for round in 0..rounds {
        let numbers = jobs * round / rounds..jobs * (round + 1) / rounds;
        cluster[0].sh("produce jobs").stdin(lines(numbers.clone())).run().success();
        let halfway = numbers.start.midpoint(numbers.end) as usize * 9 / 10;
        eventually("the workers are busy", || ledger.lock().unwrap().handled.len() >= halfway);
        for worker in workers.iter_mut().skip(round as usize % 4).step_by(4) {
            std::mem::replace(worker, start()).abort();
        }
        let victim = round as usize % 3;
        cluster.lose(victim);
        std::thread::sleep(Duration::from_millis(500));
        cluster[victim].start();
        cluster.wait_until_whole();
    }

    let poison = Vec::from_iter((0..jobs).filter(|it| is_poison(*it)));
    let mut left = u64::MAX;
    while left > 0 {
        left = eventually("the queue shrinks", || {
            let queue = cluster[2].json("queue describe q");
            let now: u64 = ["waiting", "delayed", "in_flight"]
                .map(|it| queue[it].as_u64().unwrap())
                .iter()
                .sum();
            (now < left).then_some(now)
        });
    }
    eventually("the dead letters are stored", || {
        let stored = cluster[0].json("topic describe dlq.q")["records"].clone();
        stored == cluster[0].json("queue describe q")["dead"]
    });
    let mut dead = Vec::from_iter(
        cluster[1].ok("consume dlq.q -e").lines().map(|it| it.parse::<u64>().unwrap()),
    );
    dead.sort();
    let ledger = ledger.lock().unwrap();
    assert_eq!((&ledger.faults, dead), (&Vec::new(), poison.clone()));
    assert_eq!(ledger.handled.len() + poison.len(), jobs as usize);
    assert_eq!(cluster[0].json("queue describe q")["expired"], 0);
    println!(
        "{jobs} jobs through {rounds} kills of a node, and {} acceptances acknowledged",
        ledger.accepted.len()
    );
}
