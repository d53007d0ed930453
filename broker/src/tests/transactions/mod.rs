//! Transactions: all or nothing, whatever fails and whoever comes late.

mod bookmarks;
mod crashes;
mod ending;
mod reading;
mod repair;

use tidelog_protocol::Isolation;

use super::*;
use crate::TxnProducer;
use tidelog_coordinator::transaction::{Phase, TransactionRef, TxnProtocol};

const COMMIT: bool = true;
const ABORT: bool = false;

impl Rig {
    /// Takes an id, with a timeout of a minute.
    pub(super) fn take(&self, id: &str) -> TransactionRef {
        self.acquire_id(id, MINUTE, None).unwrap().to_ref(id)
    }

    /// Writes one record, in a transaction if one is given. Its key is what comes before `=`.
    pub(super) fn write_in(
        &self,
        txn_ref: Option<&TransactionRef>,
        name: &str,
        partition: u32,
        value: &str,
    ) -> Result<Accepted<Appended>> {
        let (topic, mut builder) = (self.topic(name, "")?, Builder::default());
        let key = value.split('=').next().map(str::as_bytes);
        builder.push(self.now(), key, Some(value.as_bytes()), std::iter::empty());
        let transaction = txn_ref.map(writer);
        self.append(
            &topic,
            partition,
            builder.into_batch(),
            transaction.as_ref(),
            Acknowledgement::default(),
        )
    }

    /// Stores a record in partition 0 of topic `t`.
    fn add<'a>(&self, txn_ref: impl Into<Option<&'a TransactionRef>>, value: &str) {
        self.write_in(txn_ref.into(), "t", 0, value).unwrap().sync().unwrap();
    }

    /// Gives group `g` a pending bookmark in partition 0 of topic `t`.
    fn mark_in(&self, txn_ref: &TransactionRef, offset: u64) -> Result<Accepted<()>> {
        self.commit("g", None, vec![bookmark(self.get("t"), offset)], Some(&writer(txn_ref)))
    }

    /// Returns the reference to the next transaction.
    pub(super) fn finish(&self, txn_ref: &TransactionRef, commits: bool) -> Result<TransactionRef> {
        Ok(self.end_transaction(txn_ref, commits, TxnProtocol::Native)?.to_ref(&txn_ref.id))
    }

    fn phase(&self, id: &str) -> Phase {
        self.wait(self.describe_transaction(id)).unwrap().metadata.phase()
    }

    /// What a committed reader gets from partition 0 of topic `t`.
    fn seen(&self) -> Vec<String> {
        self.values("t", 0)
    }
}

fn writer(txn_ref: &TransactionRef) -> TxnProducer {
    TxnProducer { txn_ref: txn_ref.clone(), adds_partition: true }
}

/// A broker with the topic `t`, and the first transaction of the id `teller`.
fn rig_with(topic: Pairs) -> (Rig, TransactionRef) {
    let rig = Rig::new(0);
    rig.create("t", 2, topic);
    let txn_ref = rig.take("teller");
    (rig, txn_ref)
}
