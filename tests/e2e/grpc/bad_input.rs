//! A bad request gets a typed error and changes nothing.

use tidelog_protocol::Offset;

use super::*;

impl Api {
    async fn assert_unchanged(&self) {
        let topics = self.admin().list_topics(ListTopicsRequest {}).await.unwrap();
        assert_eq!(Vec::from_iter(topics.get_ref().topics.iter().map(|it| &it.name)), [TOPIC]);
        for partition in 0..topics.get_ref().topics[0].partitions {
            let request = ProduceRequest { partition: Some(partition), ..routed([keyed("k", "")]) };
            assert_eq!(self.produce(request).await.base_offset, 0);
        }
    }
}

#[tokio::test]
async fn a_malformed_or_misdirected_write_stores_nothing() {
    use ErrorKind::*;
    let (api, good) = (Api::start(1, &[]).await, batch(Compression::None, &["a"]));
    let mut flipped = good.to_vec();
    *flipped.last_mut().unwrap() ^= 1;
    let mut builder = Builder::default();
    builder.push(Timestamp(0), None, None, std::iter::empty());
    let foreign = builder.finish(Compression::None, Producer { id: 7, epoch: 0, sequence: 0 });
    for (request, kind) in [
        (write(0, &[]), InvalidArgument),
        (ProduceRequest { batch: good.clone(), ..write(0, &["both"]) }, InvalidArgument),
        (ProduceRequest { partition: None, ..write_batch(good.clone()) }, InvalidArgument),
        (write_batch("junk"), InvalidBatch),
        (write_batch(flipped), InvalidBatch),
        (write_batch(good.slice(..good.len() - 1)), InvalidBatch),
        (write_batch(good.repeat(2)), InvalidBatch),
        (write_batch(foreign), UnknownProducer),
        (write(1, &["a"]), PartitionNotFound),
        (ProduceRequest { topic: "missing".into(), ..write(0, &["a"]) }, TopicNotFound),
        (ProduceRequest { topic_id: "other".into(), ..write(0, &["a"]) }, TopicNotFound),
        (ProduceRequest { topic: "../x".into(), ..write(0, &["a"]) }, InvalidArgument),
    ] {
        assert_eq!(refusal(api.log().produce(request.clone()).await), kind, "{request:?}");
    }
    api.assert_unchanged().await;
}

#[tokio::test]
async fn a_batch_is_limited_as_sent_and_once_decompressed() {
    let limits =
        ["limits.batch_bytes=64KiB", "limits.decompressed_bytes=1MiB", "limits.request_bytes=2MiB"];
    let api = Api::on(Broker::start_with(&limits), 1, &[]).await;
    let (large, huge) = ("x".repeat(64 << 10), "x".repeat(3 << 20));
    for (request, expected) in [
        (write(0, &[&large]), 64 << 10),
        (write_batch(batch(Compression::None, &[&large])), 64 << 10),
        (write_batch(batch(Compression::Zstd, &[&huge])), 1 << 20),
        (write_batch(batch(Compression::Gzip, &[&huge])), 1 << 20),
    ] {
        let kind = refusal(api.log().produce(request).await);
        let ErrorKind::TooLarge { size, limit } = kind else { panic!("{kind:?}") };
        assert!(limit == expected && size > limit, "{kind:?}");
    }
    let kind = refusal(api.log().produce(write(0, &[&huge])).await);
    assert!(matches!(kind, ErrorKind::TooLarge { limit, .. } if limit == 2 << 20), "{kind:?}");
    api.assert_unchanged().await;
}

#[tokio::test]
async fn one_keyless_record_refuses_a_whole_request_to_a_compacted_topic() {
    let api = Api::start(3, &[("cleanup.policy", "compact")]).await;
    let records = (0..20).map(|n| keyed(&n.to_string(), "v")).chain([record("keyless")]);
    assert_eq!(refusal(api.log().produce(routed(records)).await), ErrorKind::InvalidRecord);
    api.assert_unchanged().await;
}

#[tokio::test]
async fn a_bad_name_or_setting_makes_and_alters_nothing() {
    use ErrorKind::*;
    let api = Api::start(1, &[]).await;
    for (request, kind) in [
        (new_topic("../x", 1, &[]), InvalidArgument),
        (new_topic("..", 1, &[]), InvalidArgument),
        (new_topic("", 1, &[]), InvalidArgument),
        (new_topic(&"x".repeat(250), 1, &[]), InvalidArgument),
        (new_topic("new", 0, &[]), InvalidArgument),
        (new_topic("new", u32::MAX, &[]), LimitReached),
        (new_topic("new", 1, &[("retention.ms", "soon")]), InvalidSetting),
        (new_topic("new", 1, &[("retension.ms", "1h")]), InvalidSetting),
        (new_topic(TOPIC, 2, &[]), TopicExists),
    ] {
        assert_eq!(refusal(api.admin().create_topic(request.clone()).await), kind, "{request:?}");
    }
    let CreateTopicRequest { name, partitions, settings: set, .. } =
        new_topic(TOPIC, 2, &[("durability", "perhaps")]);
    let request = AlterTopicRequest { name, partitions, set, ..Default::default() };
    assert_eq!(refusal(api.admin().alter_topic(request).await), InvalidSetting);
    assert_eq!(api.partitions().await.len(), 1);
    api.assert_unchanged().await;
}

#[tokio::test]
async fn an_offset_out_of_range_comes_with_the_range() {
    let api = Api::start(1, &[]).await;
    api.produce(write(0, &["a", "b", "c"])).await;
    let trim = |before| TrimTopicRequest { name: TOPIC.into(), before, ..Default::default() };
    api.admin().trim_topic(trim(position(At::Offset(1)))).await.unwrap();
    let outside = |offset| ErrorKind::OffsetOutOfRange {
        requested: Offset(offset),
        start: Offset(1),
        end: Offset(3),
    };
    for offset in [0, 4, u64::MAX] {
        assert_eq!(refusal(api.log().fetch(read(0, offset)).await), outside(offset));
    }
    assert_eq!(refusal(api.log().fetch(read(1, 0)).await), ErrorKind::PartitionNotFound);
    assert_eq!(refusal(api.admin().trim_topic(trim(position(At::Offset(4)))).await), outside(4));
    assert_eq!(refusal(api.admin().trim_topic(trim(None)).await), ErrorKind::InvalidArgument);

    let mut groups = groups_client::GroupsClient::new(api.channel.clone());
    let bookmark = |offset| Bookmark { topic: TOPIC.into(), offset, ..Default::default() };
    let bookmarks = vec![bookmark(2), bookmark(4)];
    let commit = CommitRequest { group: "g".into(), bookmarks, ..Default::default() };
    assert_eq!(refusal(groups.commit(commit).await), outside(4));
    assert_eq!(groups.list_groups(ListGroupsRequest {}).await.unwrap().into_inner().groups, []);
    assert_eq!(values(&api.records(0).await), ["b", "c"]);
}
