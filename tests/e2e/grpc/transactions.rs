//! Transactions of plain records, whose readers have nothing to filter.

use tidelog_proto::v1::transactions_client::TransactionsClient;

use super::*;

impl Api {
    fn transactions(&self) -> TransactionsClient<Channel> {
        TransactionsClient::new(self.channel.clone())
    }

    async fn acquire(&self, id: &str) -> Transaction {
        let request = AcquireIdRequest { id: id.into(), timeout_ms: 900_000 };
        self.transactions().acquire_id(request).await.unwrap().into_inner().next.unwrap()
    }

    async fn end(&self, transaction: &Transaction, commit: bool) -> Result<Transaction, Status> {
        let request = EndTransactionRequest { transaction: Some(transaction.clone()), commit };
        Ok(self.transactions().end_transaction(request).await?.into_inner().next.unwrap())
    }
}

fn within(transaction: &Transaction, request: ProduceRequest) -> ProduceRequest {
    ProduceRequest { transaction: Some(transaction.clone()), ..request }
}

#[tokio::test]
async fn a_reader_gets_no_marker_and_only_on_request_an_aborted_or_open_record() {
    let api = Api::start(1, &[]).await;
    let (kept, lost) = (api.acquire("kept").await, api.acquire("lost").await);
    for (transaction, value) in [(&lost, "x"), (&kept, "a"), (&lost, "y"), (&kept, "b")] {
        api.produce(within(transaction, write(0, &[value]))).await;
    }
    let open = api.end(&kept, true).await.unwrap();
    assert_eq!(api.records(0).await, []);
    api.end(&lost, false).await.unwrap();
    api.produce(within(&open, write(0, &["open"]))).await;

    let reply = api.fetch(read(0, 0)).await;
    assert_eq!(
        (values(&reply.records), reply.next_offset, reply.end_offset),
        (vec!["a", "b"], 6, 6)
    );
    let isolation = Isolation::Uncommitted.into();
    let reply = api.fetch(FetchRequest { isolation, ..read(0, 0) }).await;
    assert_eq!(values(&reply.records), ["x", "a", "y", "b", "open"]);

    // A reply that has room for nothing but what it leaves out still moves the reader on.
    let (mut offset, mut records) = (0, Vec::new());
    while offset < 6 {
        let reply = api.fetch(FetchRequest { max_bytes: 1, ..read(0, offset) }).await;
        assert!(reply.next_offset > offset);
        offset = reply.next_offset;
        records.extend(reply.records);
    }
    assert_eq!(values(&records), ["a", "b"]);
}

#[tokio::test]
async fn a_long_poll_ends_with_the_commit() {
    let api = Api::start(1, &[]).await;
    let transaction = api.acquire("teller").await;
    api.produce(within(&transaction, write(0, &["a"]))).await;
    let waiting = api.fetch(FetchRequest { max_wait_ms: u32::MAX, ..read(0, 0) });
    let (reply, ended) = tokio::join!(waiting, api.end(&transaction, true));
    assert_eq!(
        (values(&reply.records), ended.unwrap().number),
        (vec!["a"], transaction.number + 1)
    );
}

#[tokio::test]
async fn a_request_that_does_not_suit_its_transaction_writes_nothing() {
    let api = Api::start(1, &[]).await;
    let over = api.acquire("teller").await;
    let present = api.end(&over, true).await.unwrap();
    let ahead = Transaction { number: present.number + 1, ..present.clone() };
    let unknown = Transaction { id: "nobody".into(), ..present.clone() };
    for (request, expected) in [
        (within(&over, write(0, &["x"])), ErrorKind::ProducerFenced),
        (within(&ahead, write(0, &["x"])), ErrorKind::ProducerFenced),
        (within(&unknown, write(0, &["x"])), ErrorKind::UnknownProducer),
        (within(&present, write_batch(batch(Compression::None, &["x"]))), ErrorKind::InvalidBatch),
    ] {
        assert_eq!(refusal(api.log().produce(request).await), expected);
    }
    assert_eq!(api.partitions().await[0].end_offset, 0);
    for (id, timeout_ms, expected) in
        [("", 0, ErrorKind::InvalidArgument), ("slow", u32::MAX, ErrorKind::InvalidSetting)]
    {
        let request = AcquireIdRequest { id: id.into(), timeout_ms };
        assert_eq!(refusal(api.transactions().acquire_id(request).await), expected);
    }
}
