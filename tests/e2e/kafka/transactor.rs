//! A transactional producer, request by request. It writes to partition 0, and its group is `g`.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::*;
use kafka_protocol::protocol::Message;
use tidelog_protocol::Timestamp;
use tidelog_protocol::batch::{Builder, Producer};

use super::*;

pub fn init_producer_id(id: &str) -> InitProducerIdRequest {
    InitProducerIdRequest::default()
        .with_transactional_id(Some(text(id)))
        .with_transaction_timeout_ms(900_000)
}

#[derive(Clone)]
pub struct Transactor {
    pub id: TransactionalId,
    pub producer_id: ProducerId,
    pub epoch: i16,
    sequence: i32,
}

impl Transactor {
    #[track_caller]
    pub fn init(client: &mut Client, id: &str) -> Transactor {
        let given = client.ask(&init_producer_id(id));
        assert_eq!(outcome(given.error_code), Ok(()));
        let (producer_id, epoch) = (given.producer_id, given.producer_epoch);
        Transactor { id: text(id), producer_id, epoch, sequence: 0 }
    }

    /// One that has taken its id in some other way.
    pub fn of(id: &str, producer_id: i64, epoch: i16) -> Transactor {
        Transactor { id: text(id), producer_id: ProducerId(producer_id), epoch, sequence: 0 }
    }

    fn batch(&self, key: Option<&str>, value: &str) -> Bytes {
        let mut builder = Builder::default();
        builder.push(
            Timestamp(1000),
            key.map(str::as_bytes),
            Some(value.as_bytes()),
            [].into_iter(),
        );
        let producer =
            Producer { id: self.producer_id.0, epoch: self.epoch, sequence: self.sequence };
        builder.pack(Compression::None).in_transaction().finish(producer)
    }

    pub fn keyed_batch(&self) -> Bytes {
        self.batch(Some("k"), "v")
    }

    pub fn add_partitions(&self, topic: &str, partitions: &[i32]) -> AddPartitionsToTxnRequest {
        let topic = AddPartitionsToTxnTopic::default().with_name(text(topic));
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(self.producer_id)
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic.with_partitions(partitions.to_vec())])
    }

    pub fn add_offsets(&self) -> AddOffsetsToTxnRequest {
        AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer_id)
            .with_producer_epoch(self.epoch)
            .with_group_id(text("g"))
    }

    /// A bookmark in topic `t`.
    pub fn offset_commit(&self, offset: i64) -> TxnOffsetCommitRequest {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(text("t"));
        TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id.clone())
            .with_group_id(text("g"))
            .with_producer_id(self.producer_id)
            .with_producer_epoch(self.epoch)
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }

    pub fn end_txn(&self, commits: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer_id)
            .with_producer_epoch(self.epoch)
            .with_committed(commits)
    }

    /// Returns the record's offset.
    #[track_caller]
    pub fn send_in(
        &mut self,
        version: i16,
        client: &mut Client,
        topic: &Topic,
        value: &str,
    ) -> Result<i64, Code> {
        let batch = self.batch(None, value);
        let request = topic.produce(0, batch).with_transactional_id(Some(self.id.clone()));
        let stored = produced(client.ask_in(version, &request));
        outcome(stored.error_code)?;
        self.sequence += 1;
        Ok(stored.base_offset)
    }

    #[track_caller]
    pub fn send(&mut self, client: &mut Client, topic: &Topic, value: &str) -> Result<i64, Code> {
        self.send_in(ProduceRequest::VERSIONS.max, client, topic, value)
    }

    /// Ends the transaction as KIP-890 does, and takes the next one's epoch.
    #[track_caller]
    pub fn end(&mut self, client: &mut Client, commits: bool) -> Result<(), Code> {
        let next = client.ask(&self.end_txn(commits));
        outcome(next.error_code)?;
        (self.producer_id, self.epoch, self.sequence) = (next.producer_id, next.producer_epoch, 0);
        Ok(())
    }
}

impl Client {
    /// Kafka's name for the state of an id's latest transaction.
    #[track_caller]
    pub fn transaction_state(&mut self, id: &TransactionalId) -> String {
        let request =
            DescribeTransactionsRequest::default().with_transactional_ids(vec![id.clone()]);
        only(self.ask(&request).transaction_states).transaction_state.to_string()
    }
}
