//! A bookmark reads back as it was committed.

use super::*;

#[test]
fn a_negative_offset_is_stored_and_means_the_start_or_nothing_to_native_readers() {
    let (mut broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[]);
    broker.put_numbers("t", 0, 0..4);
    client.trim(&topic, 1).unwrap();
    for (group, offset) in [("earliest", -2), ("latest", -1)] {
        client.commit(&offset_commit(group, 3)).unwrap();
        client.commit(&offset_commit(group, offset)).unwrap();
    }
    broker.restart();
    let mut client = Client::of(&broker);
    for (group, offset, shown) in [("earliest", -2, json!(1)), ("latest", -1, json!(null))] {
        let stored = client.bookmark(group);
        assert_eq!((stored.committed_offset, stored.metadata), (offset, Some(text("note"))));
        let described = broker.json(&format!("group describe {group}"));
        assert_eq!((&described["offsets"][0]["committed"], &described["lag"]), (&shown, &json!(3)));
    }
    assert_eq!(broker.ok("consume t -g earliest --peek -e"), "1\n2\n3\n");
    let read = broker.try_sh("consume t -g earliest -e");
    assert_eq!(read.success(), "1\n2\n3\n");
    assert!(!read.stderr.contains("warning"), "{}", read.stderr);
    assert_eq!(client.bookmark("earliest").committed_offset, 4);
    assert_eq!(broker.ok("consume t -g latest -e"), "1\n2\n3\n");
}

#[test]
fn a_negative_offset_counts_in_a_transaction_too() {
    let (_broker, mut client) = start(&[]);
    client.create("t", 1, &[]);
    client.commit(&offset_commit("g", 3)).unwrap();
    let mut producer = Transactor::init(&mut client, "x");
    client.ask(&producer.offset_commit(-2));
    producer.end(&mut client, true).unwrap();
    assert_eq!(client.bookmark("g").committed_offset, -2);
}

#[test]
fn the_leader_epoch_is_the_one_that_was_committed() {
    let (mut broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[]);
    client.produce(&topic, batch(&["a", "b"])).unwrap();
    let present = only(client.describe("t").unwrap().partitions).leader_epoch;
    let epochs = [-1, 0, present, present + 7];
    for epoch in epochs {
        let mut request = offset_commit(&format!("g{epoch}"), 2);
        request.topics[0].partitions[0].committed_leader_epoch = epoch;
        client.commit(&request).unwrap();
    }
    broker.restart();
    let mut client = Client::of(&broker);
    assert!(only(client.describe("t").unwrap().partitions).leader_epoch > present);
    for epoch in epochs {
        let stored = client.bookmark(&format!("g{epoch}"));
        assert_eq!((stored.committed_offset, stored.committed_leader_epoch), (2, epoch));
    }
}
