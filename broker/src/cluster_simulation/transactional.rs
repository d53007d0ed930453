//! Transactional producers. Each has an id of its own, so nothing but a timeout may end its transaction.

use std::rc::Rc;
use std::time::Duration;

use tidelog_coordinator::transaction::{TransactionMetadata, TransactionRef, TxnProtocol};
use tidelog_protocol::{ErrorKind, Result};
use tidelog_storage::log::LogId;

use super::model::{Fate, TxnId};
use super::producers::Sequences;
use super::time::millis;
use super::world::{World, note};
use crate::TxnProducer;
use crate::access::Access;

/// A transaction as its producer knows it.
pub struct Transaction {
    world: Rc<World>,
    /// The transactional id, which also names the producer's group.
    name: &'static str,
    pub id: TxnId,
    protocol: TxnProtocol,
    pub producer: TxnProducer,
    pub sequences: Sequences,
}

impl Transaction {
    /// Takes the transactional id, which aborts what its last producer has left open.
    pub async fn acquire(world: &Rc<World>, name: &'static str, timeout: Duration) -> Transaction {
        let acquire =
            move |access: Access| async move { access.acquire_id(name, timeout, None).await };
        let attempt = || world.call(world.supposed_leader(LogId::TRANSACTIONS), acquire);
        let metadata =
            world.retry(&format!("acquiring {name}"), attempt).await.expect("anyone may take it");
        Transaction::begin(
            world,
            name,
            world.pick(&[TxnProtocol::Native, TxnProtocol::Kafka]),
            &metadata,
        )
    }

    fn begin(
        world: &Rc<World>,
        name: &'static str,
        protocol: TxnProtocol,
        metadata: &TransactionMetadata,
    ) -> Transaction {
        let number = Some(metadata.number).filter(|_| protocol == TxnProtocol::Native);
        let txn_ref = TransactionRef { number, ..metadata.to_ref(name) };
        let transactions = &mut world.model.borrow_mut().transactions;
        let id = transactions.len();
        transactions.push(Fate::Open);
        note!(world, "  transaction {id} is {txn_ref:?}");
        let sequences = Sequences::new(metadata.producer_id, metadata.epoch());
        Transaction {
            world: world.clone(),
            name,
            id,
            protocol,
            producer: TxnProducer { txn_ref, adds_partition: true },
            sequences,
        }
    }

    pub async fn write(&mut self, log: LogId) -> Result<()> {
        let serials =
            self.sequences.batches(&self.world, log, Some(self.id), self.world.between(1..3));
        self.world.send_until_stored(&serials, Some(&self.producer)).await.map(drop)
    }

    pub async fn commit_bookmark(&self, log: LogId) -> Result<()> {
        let (world, commit) = (&self.world, self.world.new_commit(self.name, log, Some(self.id)));
        let attempt = || {
            world.impatiently(world.commit_bookmark(
                world.supposed_leader(LogId::BOOKMARKS),
                commit,
                Some(&self.producer),
            ))
        };
        world.retry(&format!("a bookmark in transaction {}", self.id), attempt).await
    }

    /// Ends the transaction, and returns the producer's next.
    pub async fn end(&self, commits: bool) -> Result<Transaction> {
        let (world, protocol) = (&self.world, self.protocol);
        if commits {
            world.model.borrow_mut().transactions[self.id] = Fate::CommitAsked;
        }
        let attempt = || {
            let txn_ref = self.producer.txn_ref.clone();
            let end = move |access: Access| async move {
                access.transaction(&txn_ref)?.end(commits, protocol).await
            };
            world.impatiently(world.call(world.supposed_leader(LogId::TRANSACTIONS), end))
        };
        let what =
            format!("{} transaction {}", if commits { "committing" } else { "aborting" }, self.id);
        let metadata = world.retry(&what, attempt).await?;
        world
            .model
            .borrow_mut()
            .ended(self.id, if commits { Fate::Committed } else { Fate::Aborted });
        Ok(Transaction::begin(world, self.name, protocol, &metadata))
    }

    /// Fills the transaction and ends it, or else leaves it open as a producer that has crashed would.
    async fn run(&mut self, lasting: LogId, first: LogId) -> Result<Option<Transaction>> {
        let world = self.world.clone();
        self.write(first).await?;
        self.write(lasting).await?;
        if world.chance(0.3) {
            world.sleep(1..1500).await;
            self.write(world.pick(&world.logs())).await?;
        }
        if world.chance(0.7) {
            self.commit_bookmark(lasting).await?;
        }
        match world.chance(0.1) {
            true => Ok(None),
            false => self.end(world.chance(0.75)).await.map(Some),
        }
    }
}

impl World {
    /// `lasting` is a partition whose topic is never deleted.
    pub async fn transact(self: Rc<Self>, name: &'static str, lasting: LogId) {
        let (timeout, mut next) = (millis(self.pick(&[1500, 5000])), None);
        while let Some(log) = self.next_log().await {
            let mut txn = match next.take() {
                Some(txn) => txn,
                None => Transaction::acquire(&self, name, timeout).await,
            };
            match txn.run(lasting, log).await {
                Ok(following) => next = following,
                Err(error) => {
                    let is_explained = error.kind() == ErrorKind::TransactionAborted;
                    assert!(is_explained, "6: transaction {} fails for no reason: {error}", txn.id);
                    self.model.borrow_mut().ended(txn.id, Fate::Aborted);
                }
            }
        }
    }
}
