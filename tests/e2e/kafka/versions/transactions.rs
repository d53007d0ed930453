//! The APIs of transactional producers, and of the tools that look at them.

use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::write_txn_markers_request::*;

use super::*;

impl Scene {
    fn transactor(&mut self) -> Transactor {
        let id = self.name();
        Transactor::init(&mut self.client, &id)
    }

    /// A producer with a transaction open, and the offset at which that begins.
    fn open_transaction(&mut self) -> (Transactor, i64) {
        let mut producer = self.transactor();
        let offset = producer.send(&mut self.client, &self.topic, "open").unwrap();
        (producer, offset)
    }

    /// What a producer gets once another has taken its id.
    fn fenced(&self) -> Result<(), Code> {
        Err(self.since(2, Code::ProducerFenced).unwrap_or(Code::InvalidProducerEpoch))
    }
}

pub fn add_partitions_to_txn_adds_all_or_none(it: &mut Scene) {
    let add = |it: &mut Scene, producer: &Transactor, partitions: &[i32]| {
        let topics =
            it.ask(&producer.add_partitions("t", partitions)).results_by_topic_v3_and_below;
        only(topics).results_by_partition.into_iter().map(|result| result.partition_error_code)
    };
    let (zombie, producer) = (it.transactor(), it.transactor());
    assert_outcomes(add(it, &zombie, &[0]), &[it.fenced()]);
    let refused = [Err(Code::OperationNotAttempted), Err(Code::UnknownTopicOrPartition)];
    assert_outcomes(add(it, &producer, &[0, 2]), &refused);
    assert_eq!(it.client.transaction_state(&producer.id), "Empty");
    assert_outcomes(add(it, &producer, &[0, 1]), &[Ok(()), Ok(())]);
    assert_eq!(it.client.transaction_state(&producer.id), "Ongoing");
}

pub fn add_offsets_to_txn_opens_a_transaction(it: &mut Scene) {
    let (zombie, producer) = (it.transactor(), it.transactor());
    let codes = [&zombie, &producer].map(|each| it.ask(&each.add_offsets()).error_code);
    assert_outcomes(codes, &[it.fenced(), Ok(())]);
    assert_eq!(it.client.transaction_state(&producer.id), "Ongoing");
}

pub fn txn_offset_commit_stores_a_bookmark_with_the_commit(it: &mut Scene) {
    let offset = 10 + i64::from(it.version);
    let commit = |it: &mut Scene, producer: &Transactor| {
        outcome(only(only(it.ask(&producer.offset_commit(offset)).topics).partitions).error_code)
    };
    let (zombie, mut producer) = (it.transactor(), it.transactor());
    assert_eq!(commit(it, &zombie), Err(Code::InvalidProducerEpoch));
    if it.version < 5 {
        assert_eq!(commit(it, &producer), Err(Code::InvalidTxnState));
        assert_eq!(it.client.ask(&producer.add_offsets()).error_code, 0);
    }
    assert_eq!(commit(it, &producer), Ok(()));
    assert!(it.client.bookmark("g").committed_offset < offset);
    producer.end(&mut it.client, true).unwrap();
    assert_eq!(it.client.bookmark("g").committed_offset, offset);
}

pub fn end_txn_commits_and_may_be_repeated(it: &mut Scene) {
    let (zombie, (producer, _)) = (it.transactor(), it.open_transaction());
    let requests = [
        zombie.end_txn(true),
        producer.end_txn(true),
        producer.end_txn(true),
        producer.end_txn(false),
    ];
    let replies = requests.map(|request| it.ask(&request));
    let expected = [it.fenced(), Ok(()), Ok(()), Err(Code::InvalidTxnState)];
    assert_outcomes(replies.iter().map(|reply| reply.error_code), &expected);
    let next = it.since(5, producer.epoch + 1).unwrap_or(-1);
    assert_eq!([replies[1].producer_epoch, replies[2].producer_epoch], [next; 2]);
    assert_eq!(it.client.transaction_state(&producer.id), "CompleteCommit");
}

pub fn list_transactions_filters(it: &mut Scene) {
    let ((open, _), idle) = (it.open_transaction(), Transactor::init(&mut it.client, "idle"));
    let both = ListTransactionsRequest::default()
        .with_producer_id_filters(vec![open.producer_id, idle.producer_id]);
    let list = |it: &mut Scene, request: ListTransactionsRequest| {
        Vec::from_iter(it.ask(&request).transaction_states.into_iter().map(|it| it.producer_id))
    };
    assert_eq!(list(it, both.clone()), [idle.producer_id, open.producer_id]);
    let ongoing = both.clone().with_state_filters(vec![text("Ongoing"), text("Odd")]);
    assert_eq!(&*only(it.ask(&ongoing).unknown_state_filters), "Odd");
    assert_eq!(list(it, ongoing), [open.producer_id]);
    if it.version >= 1 {
        assert!(list(it, both.clone().with_duration_filter(FOR_EVER_MS.into())).is_empty());
    }
    if it.version >= 2 {
        let like = |pattern| both.clone().with_transactional_id_pattern(Some(text(pattern)));
        assert_eq!(list(it, like("id.*")), [idle.producer_id]);
        assert_outcomes([it.ask(&like("(")).error_code], &[Err(Code::InvalidRegularExpression)]);
    }
}

pub fn describe_transactions_names_the_partitions(it: &mut Scene) {
    let (open, _) = it.open_transaction();
    let ids = vec![open.id, text("missing")];
    let states = it
        .ask(&DescribeTransactionsRequest::default().with_transactional_ids(ids))
        .transaction_states;
    let codes = states.iter().map(|state| state.error_code);
    assert_outcomes(codes, &[Ok(()), Err(Code::TransactionalIdNotFound)]);
    assert_eq!(
        (states[0].producer_id, states[0].transaction_timeout_ms),
        (open.producer_id, 900_000)
    );
    let topic = only(&states[0].topics);
    assert_eq!((&topic.topic, &topic.partitions[..]), (&it.topic.name, &[0][..]));
}

pub fn describe_producers_shows_where_a_transaction_begins(it: &mut Scene) {
    let (open, offset) = it.open_transaction();
    let topic = TopicRequest::default().with_name(text("t")).with_partition_indexes(vec![0, 2]);
    let reply = it.ask(&DescribeProducersRequest::default().with_topics(vec![topic]));
    let partitions = only(reply.topics).partitions;
    let codes = partitions.iter().map(|partition| partition.error_code);
    assert_outcomes(codes, &[Ok(()), Err(Code::UnknownTopicOrPartition)]);
    let found = only(&partitions[0].active_producers);
    assert_eq!((found.producer_id, found.last_sequence), (open.producer_id, 0));
    assert_eq!(found.current_txn_start_offset, offset);
}

pub fn write_txn_markers_aborts_and_never_commits(it: &mut Scene) {
    let (open, _) = it.open_transaction();
    let topic = WritableTxnMarkerTopic::default().with_name(text("t"));
    let abort = WritableTxnMarker::default()
        .with_producer_id(open.producer_id)
        .with_producer_epoch(open.epoch)
        .with_topics(vec![topic.with_partition_indexes(vec![0])]);
    let (commit, stale) =
        (abort.clone().with_transaction_result(true), abort.clone().with_producer_epoch(9));
    let request =
        WriteTxnMarkersRequest::default().with_markers(vec![commit, stale, abort.clone(), abort]);
    let results = it.ask(&request).markers.into_iter();
    assert_outcomes(
        results.map(|result| only(only(result.topics).partitions).error_code),
        &[
            Err(Code::InvalidRequest),
            Err(Code::InvalidProducerEpoch),
            Ok(()),
            Err(Code::InvalidTxnState),
        ],
    );
    assert_eq!(it.client.transaction_state(&open.id), "CompleteAbort");
}
