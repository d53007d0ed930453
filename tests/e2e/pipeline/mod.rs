//! A bank's pipeline applies each transfer exactly once, while its workers and its broker are killed.
//!
//! `PIPELINE_KILLS` sets how many times, `PIPELINE_SEED` picks the victims, and `E2E_BINARY` names
//! another build of `tidelog`. With `--nocapture` it prints its figures.

mod teller;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;
use tidelog_client::{Client, Isolation, NewRecord, NewTopic, Position, Record, Source};

use crate::harness::{Broker, Running, eventually_async, setting};

const TRANSFERS: &str = "transfers";
const DEBITS: &str = "debits";
const CREDITS: &str = "credits";
const GROUP: &str = "tellers";
const TELLERS: usize = 3;

/// How often each transfer was entered, by its number, as a debit and as a credit.
#[derive(Default)]
struct Ledger(BTreeMap<u64, [u32; 2]>);

impl Ledger {
    fn enter(&mut self, entry: &Record) {
        let number = str::from_utf8(entry.value().unwrap()).unwrap().parse().unwrap();
        self.0.entry(number).or_default()[usize::from(entry.topic() == CREDITS)] += 1;
    }

    fn entries(&self) -> u64 {
        self.0.values().flatten().map(|count| u64::from(*count)).sum()
    }

    #[track_caller]
    fn assert_exactly_once(&self, transfers: u64) {
        let wrong = (0..transfers).map(|number| (number, self.0.get(&number)));
        let wrong = Vec::from_iter(wrong.filter(|(_, it)| *it != Some(&[1, 1])).take(20));
        assert_eq!((wrong, self.entries()), (vec![], 2 * transfers));
    }

    /// All that the two topics hold now.
    async fn read(client: &Client, isolation: Isolation) -> Ledger {
        let [debits, credits] = [DEBITS, CREDITS].map(|it| Source::topic(it).until(Position::End));
        let consumer = client.consumer().subscribe(debits).subscribe(credits).isolation(isolation);
        let (mut consumer, mut ledger) = (consumer.build().await.unwrap(), Ledger::default());
        while let Some(entry) = consumer.next().await {
            ledger.enter(&entry.unwrap());
        }
        ledger
    }
}

/// What goes in and what comes out, while it runs.
#[derive(Default)]
struct Flow {
    sent: AtomicU64,
    stops: AtomicBool,
    seen: Mutex<Ledger>,
}

impl Flow {
    async fn feed(self: Arc<Flow>, client: Client) {
        let producer = client.producer();
        while !self.stops.load(SeqCst) {
            for _ in 0..5 {
                let number = self.sent.fetch_add(1, SeqCst).to_string();
                producer.send(NewRecord::new(TRANSFERS).key(&number).value(&number)).await.unwrap();
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        producer.close().await.unwrap();
    }

    async fn audit(self: Arc<Flow>, client: Client) {
        let consumer = client.consumer().subscribe(DEBITS).subscribe(CREDITS);
        let mut consumer = consumer.build().await.unwrap();
        while let Some(entry) = consumer.next().await {
            self.seen.lock().unwrap().enter(&entry.unwrap());
        }
    }
}

/// What the bank runs on: a broker on its own, or a cluster.
pub trait Brokers {
    /// Whether transfers go on while one broker is dead.
    const SURVIVES_KILL: bool;

    fn addresses(&self) -> String;

    fn kill_one(&mut self, random: &mut Rng);

    /// Starts the broker that was killed.
    fn revive(&mut self);

    fn restart_all(&mut self);
}

impl Brokers for Broker {
    const SURVIVES_KILL: bool = false;

    fn addresses(&self) -> String {
        self.address().to_string()
    }

    fn kill_one(&mut self, _: &mut Rng) {
        self.kill();
    }

    fn revive(&mut self) {
        self.restart();
    }

    fn restart_all(&mut self) {
        self.restart();
    }
}

struct Bank<B> {
    tellers: [Running; TELLERS],
    brokers: B,
    client: Client,
    flow: Arc<Flow>,
}

impl<B: Brokers> Bank<B> {
    async fn open(brokers: B) -> Bank<B> {
        let client = Client::connect(brokers.addresses()).await.unwrap();
        for (topic, partitions) in [(TRANSFERS, 6), (DEBITS, 2), (CREDITS, 2)] {
            client.admin().create_topic(NewTopic::new(topic).partitions(partitions)).await.unwrap();
        }
        let tellers = std::array::from_fn(|index| teller::start(&brokers.addresses(), index));
        Bank { tellers, brokers, client, flow: Arc::default() }
    }

    /// Waits for the auditor, and fails if a teller gives up meanwhile.
    async fn until(&mut self, what: &str, is_so: impl Fn(&Ledger) -> bool) {
        eventually_async(what, async || {
            assert!(!self.tellers.iter_mut().any(Running::has_exited), "a teller gave up");
            is_so(&self.flow.seen.lock().unwrap())
        })
        .await;
    }

    async fn assert_flows(&mut self) {
        let next = self.flow.sent.load(SeqCst);
        self.until("a new transfer is committed", |seen| seen.0.range(next..).next().is_some())
            .await;
    }

    fn kill_teller(&mut self, index: usize) {
        let status = self.tellers[index].stop_with(Signal::KILL).status;
        assert_eq!(status.code(), None, "the teller had given up");
        self.tellers[index] = teller::start(&self.brokers.addresses(), index);
    }

    /// Stops a teller until its group has evicted it and gone on, and then lets the zombie run.
    async fn freeze_teller(&mut self, index: usize) {
        let (admin, name) = (self.client.admin(), self.tellers[index].pid().to_string());
        let is_member = async || {
            let members = admin.describe_group(GROUP).await.unwrap().members;
            members.iter().any(|member| member.client_name == name)
        };
        eventually_async("the teller has joined", &is_member).await;
        self.tellers[index].signal(Signal::STOP);
        eventually_async("the teller is evicted", async || !is_member().await).await;
        self.assert_flows().await;
        self.tellers[index].signal(Signal::CONT);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_transfer_is_applied_exactly_once_through_kills() {
    run_bank(Broker::start(), 10).await;
}

pub async fn run_bank<B: Brokers>(brokers: B, usual_kills: u64) {
    let kills = setting("PIPELINE_KILLS").unwrap_or(usual_kills);
    let seed = setting("PIPELINE_SEED").unwrap_or_else(|| fastrand::u64(..));
    println!("PIPELINE_SEED={seed}");
    let (mut bank, mut random, start) =
        (Bank::open(brokers).await, Rng::with_seed(seed), Instant::now());
    let feeder = tokio::spawn(Arc::clone(&bank.flow).feed(bank.client.clone()));
    tokio::spawn(Arc::clone(&bank.flow).audit(bank.client.clone()));
    bank.assert_flows().await;

    let (mut broker_kills, mut freezes) = (0, 0);
    for kill in 0..kills {
        // The pause waits for nothing. It picks the point in a transaction at which the blow falls.
        tokio::time::sleep(Duration::from_millis(random.u64(..200))).await;
        if kill == 0 || random.u8(..5) < 2 {
            bank.brokers.kill_one(&mut random);
            if B::SURVIVES_KILL {
                bank.assert_flows().await;
            }
            bank.brokers.revive();
            broker_kills += 1;
        } else {
            bank.kill_teller(random.usize(..TELLERS));
        }
        bank.assert_flows().await;
        if kill % 10 == 4 {
            bank.freeze_teller(random.usize(..TELLERS)).await;
            freezes += 1;
        }
    }

    bank.flow.stops.store(true, SeqCst);
    feeder.await.unwrap();
    let (transfers, admin) = (bank.flow.sent.load(SeqCst), bank.client.admin());
    // Until every bookmark is at its end, a transfer could still be applied again.
    eventually_async("every bookmark is at its end", async || {
        let bookmarks = admin.bookmarks(GROUP, &[TRANSFERS]).await.unwrap();
        bookmarks.iter().map(|it| it.offset.0).sum::<u64>() >= transfers
    })
    .await;
    bank.until("the auditor has read it all", |seen| seen.entries() >= 2 * transfers).await;
    bank.flow.seen.lock().unwrap().assert_exactly_once(transfers);
    bank.brokers.restart_all();
    Ledger::read(&bank.client, Isolation::Committed).await.assert_exactly_once(transfers);

    let aborted =
        Ledger::read(&bank.client, Isolation::Uncommitted).await.entries() - 2 * transfers;
    println!(
        "{transfers} transfers in {:.0?}, through {broker_kills} kills of a broker, {} kills and \
         {freezes} freezes of tellers; {aborted} entries were aborted",
        start.elapsed(),
        kills - broker_kills
    );
}
