//! Transactional producers in each protocol. Two of them share an id, and so keep fencing each
//! other. Their requests are repeated, and some are delivered long after they were sent.

use std::sync::Arc;
use std::time::Duration;

use tidelog_coordinator::transaction::{Phase, TransactionMetadata, TransactionRef, TxnProtocol};
use tidelog_protocol::ErrorKind::{self, *};
use tidelog_protocol::Result;
use tidelog_storage::log::LogId;

use super::clients::{IdempotentProducer, Request, TransactionalClient};
use super::events::Event;
use super::model::{SentBatch, TxnId};
use super::plan::{Step, pick};
use super::world::{Answer, World, is_retriable, note};
use crate::TxnProducer;

/// The transactional id of each client.
const IDS: [&str; 3] = ["shared", "shared", "private"];
pub const LONGEST_TIMEOUT: Duration = Duration::from_secs(60);
/// The errors that a producer may get once somebody else has ended its transaction.
pub const ENDED: [ErrorKind; 3] = [ProducerFenced, TransactionAborted, UnknownProducer];

impl TransactionalClient {
    fn new(txn: TxnId, producer: IdempotentProducer) -> TransactionalClient {
        let (bookmarks, ending) = Default::default();
        TransactionalClient { txn, producer, bookmarks, is_open: false, ending, is_connected: true }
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
        self.transactional_clients[index] = match self.transactional_clients[index].take() {
            // If the second client took the shared id back at once, no transaction would last.
            None if index == 1 && self.chance(0.8) => None,
            None => self.acquire(IDS[index], None),
            Some(client) if self.chance(0.02) => self.acquire(IDS[index], Some(client.txn)),
            Some(client) if client.ending.is_some() || self.chance(0.25) => self.end(client),
            Some(client) => self.write(client),
        };
    }

    /// Takes the id from its producer. A client that passes its `own` transaction keeps the id, and
    /// gets a new epoch.
    pub fn acquire(&mut self, id: &str, own: Option<TxnId>) -> Option<TransactionalClient> {
        let protocol =
            pick(&mut self.rng, &[TxnProtocol::Native, TxnProtocol::Kafka, TxnProtocol::OldKafka]);
        let timeout = pick(&mut self.rng, &[Duration::from_secs(1), LONGEST_TIMEOUT]);
        self.model.transactions.ask_to_abort_any(id);
        let own = own.map(|txn| &self.model.transactions[txn].txn_ref);
        let result = self.broker().acquire_id(id, timeout, own);
        let expected = if own.is_some() { &[ProducerFenced][..] } else { &[] };
        let metadata = self.answer(("acquiring", id), result, expected).done()?;
        let producer = IdempotentProducer::new(metadata.producer_id, metadata.epoch());
        Some(TransactionalClient::new(self.begin(id, &metadata, protocol), producer))
    }

    fn begin(&mut self, id: &str, metadata: &TransactionMetadata, protocol: TxnProtocol) -> TxnId {
        let number = Some(metadata.number).filter(|_| protocol == TxnProtocol::Native);
        let txn_ref = TransactionRef { number, ..metadata.to_ref(id) };
        let txn = self.model.transactions.begin(txn_ref, protocol, metadata.timeout());
        note!(self, "    {txn:?} is {:?} in {protocol:?}", self.model.transactions[txn].txn_ref);
        txn
    }

    /// Adds a batch or a bookmark to the transaction.
    pub fn write(&mut self, mut client: TransactionalClient) -> Option<TransactionalClient> {
        let answer = if self.chance(0.2) {
            let serial = self.next_serial();
            let answer = self.commit_in_transaction(client.txn, serial);
            client.bookmarks.extend(matches!(answer, Answer::Done(())).then_some(serial));
            answer.refusal().is_none_or(|kind| !ENDED.contains(&kind)).then_some(answer)?
        } else {
            let Some(sent) = client.producer.next_batch(self, Some(client.txn)) else {
                return Some(client);
            };
            if self.delay_request(client.txn, Request::Write(sent.clone())) {
                return Some(client);
            }
            let answer = self.send_in_transaction(&sent);
            client.producer.can_continue(&sent, &answer).then_some(answer)?
        };
        client.is_open |= answer.done().is_some();
        Some(client)
    }

    /// Asks for the transaction to be ended, or asks again, and goes on to the next.
    fn end(&mut self, mut client: TransactionalClient) -> Option<TransactionalClient> {
        let (txn, is_acknowledged) = (client.txn, client.is_acknowledged(self));
        let protocol = self.model.transactions[txn].protocol;
        // A commit may follow its writes down the same connection without waiting for their answers.
        let may_commit = is_acknowledged || client.is_connected;
        let commits = client.ending.unwrap_or_else(|| may_commit && self.chance(0.75));
        let would_wait = commits && !is_acknowledged && client.ending.is_none() && self.rng.bool();
        if would_wait || (!client.is_open && protocol != TxnProtocol::Native) {
            return Some(client);
        }
        if commits && !may_commit {
            return None;
        }
        client.ending = Some(commits);
        // If the transaction commits, then so does each bookmark that the broker took.
        if commits {
            self.model.bookmarks.require(&client.bookmarks);
        }
        if is_acknowledged && self.delay_request(txn, Request::End(txn, commits)) {
            return Some(client);
        }
        let metadata = match self.send_end(txn, commits) {
            Answer::Done(metadata) if !self.chance(self.plan.lost_answers) => metadata,
            Answer::Refused(kind) if !is_retriable(kind) => return None,
            _ => return Some(client),
        };
        let event = if commits { Event::CommittedTransactions } else { Event::AbortedTransactions };
        self.events.count(event);
        let producer = match protocol {
            // This protocol keeps the epoch and the sequences, so the producer cannot leave a batch
            // out.
            TxnProtocol::OldKafka => is_acknowledged.then_some(client.producer)?,
            _ => IdempotentProducer::new(metadata.producer_id, metadata.epoch()),
        };
        let id = self.model.transactions[txn].txn_ref.id.clone();
        Some(TransactionalClient::new(self.begin(&id, &metadata, protocol), producer))
    }

    /// Sometimes keeps a copy of `request` to deliver later. Returns true if the request should not
    /// also be sent now. Nothing is delayed in the old protocol, which cannot tell a late request
    /// from one for the next transaction.
    fn delay_request(&mut self, txn: TxnId, request: Request) -> bool {
        let is_safe = self.model.transactions[txn].protocol != TxnProtocol::OldKafka;
        let is_kept = is_safe && self.plan.includes(Step::DeliverLate) && self.chance(0.25);
        self.delayed_requests.extend(is_kept.then_some(request));
        is_kept && self.chance(0.3)
    }

    pub fn deliver_late(&mut self) {
        // The latest are the likeliest to be mistaken for the present transaction's.
        let Some(index) = self
            .rng
            .choice(self.delayed_requests.len().saturating_sub(4)..self.delayed_requests.len())
        else {
            return;
        };
        self.events.count(Event::LateRequests);
        match self.delayed_requests.remove(index) {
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
        self.events.add(Event::OperatorAborts, is_done);
    }

    /// Does what the transaction's protocol calls for before a write to `log`.
    pub fn writer(&mut self, txn: TxnId, log: LogId) -> Answer<TxnProducer> {
        self.model.transactions.note_use(txn);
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

    pub fn send_in_transaction(&mut self, sent: &Arc<SentBatch>) -> Answer<()> {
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
            self.model.transactions.record_outcome(txn, commits, "the answer");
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
            Some(TransactionAborted) => {
                self.model.transactions.record_outcome(txn, false, "an error")
            }
            Some(UnknownProducer) if may_be_forgotten => {}
            Some(ProducerFenced | UnknownProducer | WrongTransactionState) => {
                self.model.transactions.fenced(txn);
                self.events.count(Event::FencedRequests);
            }
            _ => {}
        }
        answer
    }
}
