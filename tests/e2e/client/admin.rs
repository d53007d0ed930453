use std::net::TcpListener;

use tidelog_client::{Bookmark, Client, ErrorKind, Offset, Position, Seek, TopicChange, Trim};

use super::{TOPIC, in_time, start, store, topic};

#[tokio::test]
async fn connecting_to_something_that_never_answers_fails_and_names_the_address() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let error = in_time(Client::connect(&address)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains(&address), "{error}");
}

#[tokio::test]
async fn a_topic_is_made_changed_trimmed_and_deleted() {
    let (_broker, client) = start(topic(1).set("retention.ms", "1h")).await;
    let admin = client.admin();
    admin.health().await.unwrap();
    assert_eq!(admin.create_topic(TOPIC).await.unwrap_err().kind(), ErrorKind::TopicExists);
    let found = admin.create_topic(topic(9).if_not_exists(true)).await.unwrap();
    assert_eq!((found.created, &*found.topic.settings["retention.ms"]), (false, "3600000"));

    let change = TopicChange::new().partitions(2).unset("retention.ms");
    admin.alter_topic(TOPIC, change.clone().dry_run(true)).await.unwrap();
    assert_eq!(admin.list_topics().await.unwrap(), [found.topic]);
    let altered = admin.alter_topic(TOPIC, change).await.unwrap().topic;
    assert_eq!((altered.partitions, altered.overridden.len()), (2, 0));

    store(&client, 1, 0..10).await;
    let trimmed = admin.trim_topic(TOPIC, Trim::before(Offset(4)).partitions([1])).await.unwrap();
    assert_eq!((trimmed.len(), trimmed[0].records), (1, 4));
    let state = &admin.describe_topic(TOPIC).await.unwrap().partitions[1];
    assert_eq!((state.start_offset, state.end_offset, state.records), (Offset(4), Offset(10), 6));
    let found = admin.list_offsets(TOPIC, &[1], Position::BeforeEnd(3)).await.unwrap();
    assert_eq!(found[0].offset, Offset(7));

    admin.delete_topic(TOPIC).await.unwrap();
    assert_eq!(admin.topic(TOPIC).await.unwrap_err().kind(), ErrorKind::TopicNotFound);
}

#[tokio::test]
async fn a_group_is_committed_described_moved_and_deleted() {
    let (_broker, client) = start(topic(1)).await;
    let admin = client.admin();
    store(&client, 0, 0..10).await;
    admin.commit("g", [Bookmark::new(TOPIC, 0, Offset(3)).with_metadata("note")]).await.unwrap();

    assert_eq!(admin.list_groups().await.unwrap()[0].topics, [TOPIC]);
    let progress = &admin.describe_group("g").await.unwrap().progress[0];
    assert_eq!((progress.lag, &*progress.bookmark.as_ref().unwrap().metadata), (7, "note"));
    let status = admin.status().await.unwrap();
    assert_eq!((status.topics, status.groups, status.worst_lag.unwrap().lag), (1, 1, 7));
    assert_eq!(status.version, client.info().version);

    let moved = admin.seek_group("g", TOPIC, Seek::by(2)).await.unwrap()[0];
    assert_eq!((moved.old_offset, moved.new_offset), (Some(Offset(3)), Offset(5)));
    admin.seek_group("g", TOPIC, Seek::to(Position::End).dry_run(true)).await.unwrap();
    assert_eq!(admin.bookmarks("g", &[]).await.unwrap()[0].offset, Offset(5));

    assert_eq!(admin.delete_group("g", &[]).await.unwrap(), 1);
    assert_eq!(admin.describe_group("g").await.unwrap_err().kind(), ErrorKind::GroupNotFound);
}

#[tokio::test]
async fn a_slow_compaction_ends_with_its_topic_and_lets_the_next_one_run() {
    let broker = crate::harness::Broker::start_with(&["compaction.rate=1KiB"]);
    let admin = Client::connect(broker.address().to_string()).await.unwrap().admin();
    for (name, records) in [("large", "10000"), ("small", "2")] {
        broker.run(&["topic", "create", name, "--compact"]).success();
        broker.run(&["bench", "produce", name, "--records", records, "--keys", "1"]).success();
    }
    // At that rate it would take over half an hour.
    let mut slow = std::pin::pin!(admin.compact_topic("large"));
    assert!(tokio::time::timeout(std::time::Duration::from_millis(500), &mut slow).await.is_err());
    admin.delete_topic("large").await.unwrap();
    assert_eq!(in_time(slow).await.unwrap_err().kind(), ErrorKind::TopicNotFound);
    in_time(admin.compact_topic("small")).await.unwrap();
}
