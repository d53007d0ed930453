//! Transactional producers in each protocol. Two of them share an id, and so make zombies of each
//! other. Their requests are repeated, and delivered long after they were sent.

use std::sync::Arc;
use std::time::Duration;

use tidelog_protocol::ErrorKind::{self, *};
use tidelog_protocol::Result;

use super::model::{Sent, TxnId};
use super::plan::{Step, pick};
use super::producers::Idempotent;
use super::tally::Event;
use super::world::{Answer, World, is_passing, note};
use crate::TxnProducer;
use tidelog_coordinator::transaction::{Phase, TransactionMetadata, TransactionRef, TxnProtocol};
use tidelog_storage::log::LogId;

/// One for each session.
const IDS: [&str; 3] = ["shared", "shared", "private"];
pub const LONGEST_TIMEOUT: Duration = Duration::from_secs(60);
/// What a producer may be told when its transaction has been ended under it.
pub const ENDED: [ErrorKind; 3] = [ProducerFenced, TransactionAborted, UnknownProducer];

/// A producer that holds, or believes that it holds, a transactional id.
pub struct Session {
    pub txn: TxnId,
    producer: Idempotent,
    /// The serials of the transaction's bookmarks.
    bookmarks: Vec<u64>,
    is_open: bool,
    /// Whether it has asked to commit, or else to abort.
    ending: Option<bool>,
    /// Whether the broker that runs now got all of the transaction's requests, and has lost none.
    is_connected: bool,
}

#[derive(Clone)]
pub enum Request {
    Write(Arc<Sent>),
    End(TxnId, bool),
}

impl Session {
    fn new(txn: TxnId, producer: Idempotent) -> Session {
        let (bookmarks, ending) = Default::default();
        Session { txn, producer, bookmarks, is_open: false, ending, is_connected: true }
    }

    pub fn disconnect(&mut self) {
        self.is_connected = false;
    }

    fn is_acknowledged(&mut self, world: &World) -> bool {
        self.producer.unacknowledged(world).is_empty()
            && self.bookmarks.iter().all(|serial| world.acknowledged.contains(serial))
    }
}

impl World {
    pub fn transact(&mut self) {
        let index = self.rng.usize(..IDS.len());
        self.sessions[index] = match self.sessions[index].take() {
            // A rival that came back at once would let no transaction last.
            None if index == 1 && self.chance(0.8) => None,
            None => self.acquire(IDS[index], None),
            Some(session) if self.chance(0.02) => self.acquire(IDS[index], Some(session.txn)),
            Some(session) if session.ending.is_some() || self.chance(0.25) => self.end(session),
            Some(session) => self.write(session),
        };
    }

    /// Takes the id, or a new epoch for one who shows the reference to an `own` transaction.
    pub fn acquire(&mut self, id: &str, own: Option<TxnId>) -> Option<Session> {
        let protocol =
            pick(&mut self.rng, &[TxnProtocol::Native, TxnProtocol::Kafka, TxnProtocol::OldKafka]);
        let timeout = pick(&mut self.rng, &[Duration::from_secs(1), LONGEST_TIMEOUT]);
        self.model.transactions.ask_to_abort_any(id);
        let own = own.map(|txn| &self.model.transactions[txn].txn_ref);
        let result = self.broker().acquire_id(id, timeout, own);
        let expected = if own.is_some() { &[ProducerFenced][..] } else { &[] };
        let metadata = self.answer(("acquiring", id), result, expected).done()?;
        let producer = Idempotent::new(metadata.producer_id, metadata.epoch());
        Some(Session::new(self.begin(id, &metadata, protocol), producer))
    }

    fn begin(&mut self, id: &str, metadata: &TransactionMetadata, protocol: TxnProtocol) -> TxnId {
        let number = Some(metadata.number).filter(|_| protocol == TxnProtocol::Native);
        let txn_ref = TransactionRef { number, ..metadata.to_ref(id) };
        let txn = self.model.transactions.begin(txn_ref, protocol, metadata.timeout());
        note!(self, "    {txn:?} is {:?} in {protocol:?}", self.model.transactions[txn].txn_ref);
        txn
    }

    /// Adds a batch or a bookmark to the transaction.
    pub fn write(&mut self, mut session: Session) -> Option<Session> {
        let answer = if self.chance(0.2) {
            let serial = self.next_serial();
            let answer = self.commit_in_transaction(session.txn, serial);
            session.bookmarks.extend(matches!(answer, Answer::Done(())).then_some(serial));
            answer.refusal().is_none_or(|kind| !ENDED.contains(&kind)).then_some(answer)?
        } else {
            let Some(sent) = session.producer.next_batch(self, Some(session.txn)) else {
                return Some(session);
            };
            if self.hold_back(session.txn, Request::Write(sent.clone())) {
                return Some(session);
            }
            let answer = self.send_in_transaction(&sent);
            session.producer.survives(&sent, &answer).then_some(answer)?
        };
        session.is_open |= answer.done().is_some();
        Some(session)
    }

    /// Asks for the transaction to be ended, or asks again, and goes on to the next.
    fn end(&mut self, mut session: Session) -> Option<Session> {
        let (txn, is_acknowledged) = (session.txn, session.is_acknowledged(self));
        let protocol = self.model.transactions[txn].protocol;
        // A commit may follow its writes down the same connection without waiting for their answers.
        let may_commit = is_acknowledged || session.is_connected;
        let commits = session.ending.unwrap_or_else(|| may_commit && self.chance(0.75));
        let would_wait = commits && !is_acknowledged && session.ending.is_none() && self.rng.bool();
        if would_wait || (!session.is_open && protocol != TxnProtocol::Native) {
            return Some(session);
        }
        if commits && !may_commit {
            return None;
        }
        session.ending = Some(commits);
        // If the transaction commits, then so does each bookmark that the broker took.
        if commits {
            self.model.bookmarks.require(&session.bookmarks);
        }
        if is_acknowledged && self.hold_back(txn, Request::End(txn, commits)) {
            return Some(session);
        }
        let metadata = match self.send_end(txn, commits) {
            Answer::Done(metadata) if !self.chance(self.plan.lost_answers) => metadata,
            Answer::Refused(kind) if !is_passing(kind) => return None,
            _ => return Some(session),
        };
        let event = if commits { Event::CommittedTransactions } else { Event::AbortedTransactions };
        self.tally.count(event);
        let producer = match protocol {
            // Its sequences go on, so it cannot leave a batch out.
            TxnProtocol::OldKafka => is_acknowledged.then_some(session.producer)?,
            _ => Idempotent::new(metadata.producer_id, metadata.epoch()),
        };
        let id = self.model.transactions[txn].txn_ref.id.clone();
        Some(Session::new(self.begin(&id, &metadata, protocol), producer))
    }

    /// Perhaps keeps a copy of `request` for later, and tells whether that is the only one. In the
    /// old protocol, nothing can tell a late request from one for the next transaction.
    fn hold_back(&mut self, txn: TxnId, request: Request) -> bool {
        let is_safe = self.model.transactions[txn].protocol != TxnProtocol::OldKafka;
        let is_kept = is_safe && self.plan.includes(Step::DeliverLate) && self.chance(0.25);
        self.late.extend(is_kept.then_some(request));
        is_kept && self.chance(0.3)
    }

    pub fn deliver_late(&mut self) {
        // The latest are the likeliest to be mistaken for the present transaction's.
        let Some(index) = self.rng.choice(self.late.len().saturating_sub(4)..self.late.len())
        else {
            return;
        };
        self.tally.count(Event::LateRequests);
        match self.late.remove(index) {
            Request::Write(sent) => drop(self.send_in_transaction(&sent)),
            Request::End(txn, commits) => drop(self.send_end(txn, commits)),
        }
    }

    pub fn abort_as_operator(&mut self) {
        let broker = self.broker();
        let all = broker.list_transactions();
        let mut all = self.answer("listing transactions", all, &[]).done().unwrap_or_default();
        all.retain(|(_, metadata)| metadata.phase() == Phase::Open);
        let Some((id, seen)) = self.rng.choice(all) else { return };
        self.model.transactions.ask_to_abort_any(&id);
        let result = broker.wait(broker.abort_transaction(&id, &seen));
        let is_done = self.answer(("aborting", &id), result, &[]).done().is_some();
        self.tally.add(Event::OperatorAborts, is_done);
    }

    /// Does what the transaction's protocol calls for before a write to `log`.
    pub fn writer(&mut self, txn: TxnId, log: LogId) -> Answer<TxnProducer> {
        self.model.transactions.touch(txn);
        let txn_ref = self.model.transactions[txn].txn_ref.clone();
        if self.model.transactions[txn].protocol != TxnProtocol::OldKafka {
            return Answer::Done(TxnProducer { txn_ref, adds_partition: true });
        }
        let broker = self.broker();
        let result =
            broker.transaction(&txn_ref).and_then(|it| broker.wait(it.add_partitions(&[log])));
        self.answer_to(txn, "adding a partition", result, &[])
            .map(|_| TxnProducer { txn_ref, adds_partition: false })
    }

    pub fn send_in_transaction(&mut self, sent: &Arc<Sent>) -> Answer<()> {
        let txn = sent.txn.expect("it is a transaction's");
        let admitted = self.writer(txn, sent.log).and_then(|writer| {
            let result = self.broker().admit(&writer, [sent.log]);
            self.answer_to(txn, "admitting", result, &[])
        });
        admitted.and_then(|()| {
            self.copy_admission(sent.log, sent.producer.id, sent.producer.epoch);
            self.send(sent)
        })
    }

    pub fn send_end(&mut self, txn: TxnId, commits: bool) -> Answer<TransactionMetadata> {
        self.model.transactions.ask_to_end(txn, commits);
        let (broker, it) = (self.broker(), &self.model.transactions[txn]);
        let result = broker.end_transaction(&it.txn_ref, commits, it.protocol);
        let call = if commits { "committing" } else { "aborting" };
        self.answer_to(txn, call, result, &[WrongTransactionState]).map(|metadata| {
            self.model.transactions.learn(txn, commits, "the answer");
            self.copy_ending(&metadata);
            metadata
        })
    }

    /// Like [`World::answer`], for a call in a transaction.
    pub fn answer_to<T>(
        &mut self,
        txn: TxnId,
        call: &str,
        result: Result<T>,
        expected: &[ErrorKind],
    ) -> Answer<T> {
        let answer = self.answer((call, txn), result, &[&ENDED, expected].concat());
        let may_be_forgotten = self.plan.settings.transactions.id_ttl <= LONGEST_TIMEOUT;
        match answer.refusal() {
            Some(TransactionAborted) => self.model.transactions.learn(txn, false, "an error"),
            Some(UnknownProducer) if may_be_forgotten => {}
            Some(ProducerFenced | UnknownProducer | WrongTransactionState) => {
                self.model.transactions.fenced(txn);
                self.tally.count(Event::FencedRequests);
            }
            _ => {}
        }
        answer
    }
}
