//! Groups, members and transactions with ids as long as Kafka allows.

use super::*;

const LONGEST: usize = 32_767;

#[test]
fn long_ids_work_and_outlast_a_restart() {
    let (mut broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[]);
    let ids = [255, 256, 300, LONGEST].map(|len| ["c", "k", "x"].map(|it| it.repeat(len)));
    let mut members = Vec::new();
    for [classic, consumer, transactional] in &ids {
        let join = join_group(classic).with_group_instance_id(Some(text(classic)));
        let beat = first_heartbeat(consumer, consumer).with_instance_id(Some(text(consumer)));
        members.push((Classic::alone(&broker, join), Consumer::join(&broker, beat).unwrap()));
        let mut producer = Transactor::init(&mut client, transactional);
        producer.send(&mut client, &topic, "a").unwrap();
        producer.end(&mut client, true).unwrap();
    }
    broker.restart();
    let mut client = Client::of(&broker);
    for ((mut classic, mut consumer), [name, _, transactional]) in members.into_iter().zip(&ids) {
        (classic.client, consumer.client) = (Client::of(&broker), Client::of(&broker));
        assert_eq!([classic.commit(1), consumer.commit(1)], [Ok(()); 2]);
        assert_eq!(client.bookmark(name).committed_offset, 1);
        assert_eq!(client.transaction_state(&text(transactional)), "CompleteCommit");
        assert_eq!(broker.json(&format!("group describe {name}"))["lag"], 3);
    }
    let native = "n".repeat(LONGEST);
    assert_eq!(broker.ok(&format!("consume t -g {native} -e")), "a\n".repeat(4));
    broker.fails(&format!("consume t -g {native}n -e"), 1, "at most 32767 bytes");
}

#[test]
fn a_long_id_is_limited_in_how_many_partitions_it_is_stored_with() {
    let broker = Broker::start();
    broker.ok("topic create t -p 2100");
    let seek = |len| format!("group seek {} t --to start", "g".repeat(len));
    broker.fails(&seek(LONGEST), 1, "at most 2048 partitions");
    broker.ok(&seek(300));
}
