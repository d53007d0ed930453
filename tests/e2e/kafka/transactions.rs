//! Transactions from Kafka's clients, before KIP-890 and since, and across the two wires.

use super::*;

/// The last versions from before KIP-890.
const OLD_PRODUCE: i16 = 11;
const OLD_END: i16 = 4;

fn start_with_topic() -> (Broker, Client, Topic) {
    let (broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[]);
    (broker, client, topic)
}

fn fetch_committed(client: &mut Client, topic: &Topic) -> fetch_response::PartitionData {
    fetched(client.ask(&topic.fetch([(0, 0)]).with_isolation_level(1)))
}

/// The producer and first offset of each transaction that the reader is told to skip.
fn aborted_in(data: &fetch_response::PartitionData) -> Vec<(ProducerId, i64)> {
    data.aborted_transactions.iter().flatten().map(|it| (it.producer_id, it.first_offset)).collect()
}

/// The offset of each marker, and whether it commits.
fn markers_in(data: &fetch_response::PartitionData) -> Vec<(u64, bool)> {
    let mut markers = Vec::new();
    for batch in batches_in(data).into_iter().filter(|it| it.header.is_control()) {
        let commits =
            batch.unpack(usize::MAX).unwrap().iter().all(|it| it.unwrap().key.unwrap()[3] == 1);
        markers.push((batch.header.base_offset.0, commits));
    }
    markers
}

#[test]
fn a_committed_reader_stops_at_an_open_transaction_and_is_told_of_its_abort() {
    let (broker, mut client, topic) = start_with_topic();
    let mut producer = Transactor::init(&mut client, "teller");
    client.produce(&topic, batch(&["before"])).unwrap();
    producer.send(&mut client, &topic, "doomed").unwrap();
    client.produce(&topic, batch(&["behind"])).unwrap();

    let data = fetch_committed(&mut client, &topic);
    assert_eq!((offsets_in(&data), data.last_stable_offset, data.high_watermark), (vec![0], 1, 3));
    let latest = client.ask(&topic.list_offsets(LATEST).with_isolation_level(1));
    assert_eq!(only(only(latest.topics).partitions).offset, 1);
    assert_eq!(client.look_up(&topic, LATEST).0, 3);

    let mut reader = Client::of(&broker);
    let waiting =
        reader.send(&topic.fetch([(0, 1)]).with_isolation_level(1).with_max_wait_ms(FOR_EVER_MS));
    producer.end(&mut client, false).unwrap();
    let data = fetched(reader.receive(waiting));
    assert_eq!(
        (aborted_in(&data), markers_in(&data)),
        (vec![(producer.producer_id, 1)], vec![(3, false)])
    );

    let uncommitted = client.fetch(&topic, 0);
    assert_eq!(
        (offsets_in(&uncommitted), uncommitted.aborted_transactions),
        (vec![0, 1, 2, 3], None)
    );
}

#[test]
fn an_old_client_names_each_partition_first_and_keeps_its_epoch() {
    let (_broker, mut client, topic) = start_with_topic();
    let mut producer = Transactor::init(&mut client, "teller");
    for (commits, offset) in [(true, 0), (false, 2), (true, 4)] {
        let outside = producer.send_in(OLD_PRODUCE, &mut client, &topic, "outside");
        assert_eq!(outside, Err(Code::InvalidTxnState));
        client.ask_in(3, &producer.add_partitions("t", &[0]));
        assert_eq!(producer.send_in(OLD_PRODUCE, &mut client, &topic, "inside"), Ok(offset));
        assert_eq!(client.ask_in(OLD_END, &producer.end_txn(commits)).error_code, 0);
    }
    let data = fetch_committed(&mut client, &topic);
    assert_eq!(markers_in(&data), [(1, true), (3, false), (5, true)]);
    assert_eq!(aborted_in(&data), [(producer.producer_id, 2)]);
}

#[test]
fn with_kip_890_a_late_write_or_end_cannot_touch_the_next_transaction() {
    let (_broker, mut client, topic) = start_with_topic();
    let mut producer = Transactor::init(&mut client, "teller");
    producer.send(&mut client, &topic, "first").unwrap();
    let mut late = producer.clone();
    producer.end(&mut client, true).unwrap();
    producer.send(&mut client, &topic, "second").unwrap();

    assert_eq!(late.send(&mut client, &topic, "late"), Err(Code::InvalidProducerEpoch));
    assert_eq!(late.end(&mut client, true), Err(Code::ProducerFenced));
    assert_eq!(client.transaction_state(&producer.id), "Ongoing");
    assert_eq!(fetch_committed(&mut client, &topic).last_stable_offset, 2);
}

#[test]
fn a_stable_offset_fetch_is_refused_while_a_bookmark_is_pending() {
    let (_broker, mut client, _) = start_with_topic();
    client.commit(&offset_commit("g", 1)).unwrap();
    let mut producer = Transactor::init(&mut client, "teller");
    let stable = |client: &mut Client| {
        let groups = client.ask(&offset_fetch("g").with_require_stable(true)).groups;
        let found = only(only(only(groups).topics).partitions);
        outcome(found.error_code).map(|()| found.committed_offset)
    };
    for (commits, expected) in [(false, 1), (true, 7)] {
        client.ask(&producer.offset_commit(7));
        assert_eq!(stable(&mut client), Err(Code::UnstableOffsetCommit));
        assert_eq!(client.bookmark("g").committed_offset, 1);
        producer.end(&mut client, commits).unwrap();
        assert_eq!(stable(&mut client), Ok(expected));
    }
}

#[test]
fn a_kafka_transaction_outlasts_a_kill_and_is_read_on_grpc() {
    let (mut broker, mut client, topic) = start_with_topic();
    let mut producer = Transactor::init(&mut client, "teller");
    producer.send(&mut client, &topic, "aborted").unwrap();
    producer.end(&mut client, false).unwrap();
    producer.send(&mut client, &topic, "one").unwrap();
    broker.restart();

    let mut client = Client::of(&broker);
    producer.send(&mut client, &topic, "two").unwrap();
    assert_eq!(broker.ok("consume t -e"), "");
    producer.end(&mut client, true).unwrap();
    assert_eq!(broker.ok("consume t -e"), "one\ntwo\n");
}

#[test]
fn a_grpc_transaction_is_read_and_fenced_from_kafka() {
    let (broker, mut client, topic) = start_with_topic();
    broker.sh("produce t --atomic").stdin("kept\n").run().success();
    let mut fenced = broker.sh("produce t --atomic --txn-id teller --txn-timeout 15m").spawn();
    fenced.write("lost\n");
    eventually("it has written", || client.look_up(&topic, LATEST).0 == 3);
    let successor = Transactor::init(&mut client, "teller");
    assert!(fenced.wait().failure(1).contains("stored nothing"));

    let data = fetch_committed(&mut client, &topic);
    assert_eq!(markers_in(&data), [(1, true), (3, false)]);
    assert_eq!(aborted_in(&data), [(successor.producer_id, 2)]);
}

#[test]
fn a_member_from_before_a_rebalance_cannot_add_its_bookmark() {
    let (broker, mut client, _) = start_with_topic();
    let mut member = Classic::alone(&broker, join_group("g"));
    let mut producer = Transactor::init(&mut client, "teller");
    let mut commit = |member: &Classic, generation, offset| {
        let request = producer.offset_commit(offset).with_member_id(member.id());
        let topics = client.ask(&request.with_generation_id(generation)).topics;
        outcome(only(only(topics).partitions).error_code)
    };
    let earlier = member.generation;
    member.join();
    member.sync(&[(member.id(), &[0])]).unwrap();
    assert_eq!(commit(&member, member.generation, 1), Ok(()));
    assert_eq!(commit(&member, earlier, 2), Err(Code::IllegalGeneration));
    member.leave();
    assert_eq!(commit(&member, member.generation, 3), Err(Code::UnknownMemberId));
    producer.end(&mut client, true).unwrap();
    assert_eq!(client.bookmark("g").committed_offset, 1);
}
