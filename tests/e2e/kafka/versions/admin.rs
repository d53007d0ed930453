//! The APIs about topics, settings and the cluster.

use kafka_protocol::messages::create_partitions_request::*;
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};

use super::*;
use crate::kafka::admin::{SET, alter, replace};

const GOOD_THEN_MISSING: &[Result<(), Code>] = &[Ok(()), Err(Code::UnknownTopicOrPartition)];

pub fn create_topics_makes_a_topic(it: &mut Scene) {
    let on = |node, index| {
        CreatableReplicaAssignment::default()
            .with_partition_index(index)
            .with_broker_ids(vec![node])
    };
    let good = new_topic(&it.name(), -1, &[("retention.ms", "5000")]);
    let topics = [
        good.with_assignments(vec![on(NODE, 1), on(NODE, 0)]),
        new_topic("elsewhere", -1, &[]).with_assignments(vec![on(BrokerId(2), 0)]),
    ];
    let results = it.ask(&create_topics(topics)).topics;
    let codes = results.iter().map(|result| result.error_code);
    assert_outcomes(codes, &[Ok(()), Err(Code::InvalidReplicaAssignment)]);
    assert_eq!(results[0].num_partitions, it.since(5, 2).unwrap_or(-1));
    assert_eq!(it.client.describe(&it.name()).unwrap().partitions.len(), 2);
    assert_eq!(it.client.setting(&it.name(), "retention.ms"), "5000");
}

pub fn delete_topics_removes_a_topic(it: &mut Scene) {
    let (doomed, request) = (it.client.create("doomed", 1, &[]), DeleteTopicsRequest::default());
    let request = match it.version {
        ..6 => request.with_topic_names(vec![doomed.name.clone(), text("missing")]),
        _ => request.with_topics(vec![
            DeleteTopicState::default().with_topic_id(doomed.id),
            DeleteTopicState::default().with_name(Some(text("missing"))),
        ]),
    };
    let results = it.ask(&request).responses;
    assert_outcomes(results.iter().map(|result| result.error_code), GOOD_THEN_MISSING);
    assert_eq!(results[0].name, Some(doomed.name));
    assert_eq!(it.client.describe("doomed").err(), Some(Code::UnknownTopicOrPartition));
}

pub fn create_partitions_grows_a_topic(it: &mut Scene) {
    let count = i32::from(it.version) + 3;
    let here = CreatePartitionsAssignment::default().with_broker_ids(vec![NODE]);
    let grow =
        CreatePartitionsTopic::default().with_count(count).with_assignments(Some(vec![here]));
    let topics = ["t", "missing"].map(|name| grow.clone().with_name(text(name)));
    let request = CreatePartitionsRequest::default().with_topics(topics.into());
    assert_outcomes(it.ask(&request).results.iter().map(|it| it.error_code), GOOD_THEN_MISSING);
    assert_eq!(it.client.describe("t").unwrap().partitions.len(), count as usize);
    assert_outcomes([it.ask(&request).results[0].error_code], &[Err(Code::InvalidPartitions)]);
}

pub fn delete_records_moves_the_start(it: &mut Scene) {
    let start = it.client.produce(&it.topic, batch(&["v"])).unwrap();
    let mut request = it.topic.delete_records(start);
    request.topics.extend(Topic::missing().delete_records(0).topics);
    let results = Vec::from_iter(it.ask(&request).topics.into_iter().map(|it| only(it.partitions)));
    assert_outcomes(results.iter().map(|result| result.error_code), GOOD_THEN_MISSING);
    assert_eq!([results[0].low_watermark, it.client.look_up(&it.topic, EARLIEST).0], [start; 2]);
}

pub fn describe_configs_shows_settings(it: &mut Scene) {
    it.client.ask(&alter("t", SET, "segment.bytes", "1MiB"));
    let wanted = |kind, name, keys: &[&str]| {
        resource(kind, name).with_configuration_keys(Some(keys.iter().map(|it| text(it)).collect()))
    };
    let request =
        DescribeConfigsRequest::default().with_include_synonyms(true).with_resources(vec![
            wanted(TOPIC, "t", &["cleanup.policy", "segment.bytes"]),
            resource(TOPIC, "missing"),
            wanted(BROKER, "1", &["num.partitions"]),
        ]);
    let results = it.ask(&request).results;
    assert_outcomes(results[..2].iter().map(|result| result.error_code), GOOD_THEN_MISSING);
    let configs = results.iter().flat_map(|result| &result.configs);
    let shown = configs.map(|it| (&*it.name, it.value.as_deref().unwrap(), it.config_source));
    // The sources are the default, the topic, and the broker's own settings.
    let expected = [
        ("cleanup.policy", "delete", 5),
        ("segment.bytes", "1048576", 1),
        ("num.partitions", "1", 4),
    ];
    assert_eq!(Vec::from_iter(shown), expected);
}

pub fn alter_configs_replaces_settings(it: &mut Scene) {
    let value = format!("100000{}", it.version);
    let mut request = replace("t", &[("retention.ms", &value)]);
    request.resources.extend(replace("missing", &[]).resources);
    assert_outcomes(it.ask(&request).responses.iter().map(|it| it.error_code), GOOD_THEN_MISSING);
    assert_eq!(it.client.setting("t", "retention.ms"), value);
}

pub fn incremental_alter_configs_sets_one(it: &mut Scene) {
    let value = format!("100000{}", it.version);
    let mut request = alter("t", SET, "retention.ms", &value);
    request.resources.extend(alter("missing", SET, "retention.ms", &value).resources);
    assert_outcomes(it.ask(&request).responses.iter().map(|it| it.error_code), GOOD_THEN_MISSING);
    assert_eq!(it.client.setting("t", "retention.ms"), value);
}

pub fn describe_cluster_names_the_node(it: &mut Scene) {
    const CONTROLLERS: i8 = 2;
    let cluster = it.ask(&DescribeClusterRequest::default());
    assert_eq!((cluster.controller_id, only(cluster.brokers).broker_id), (NODE, NODE));
    assert_eq!(Some(cluster.cluster_id), it.client.ask(&metadata(&[])).cluster_id);
    if it.version >= 1 {
        let refused = it.ask(&DescribeClusterRequest::default().with_endpoint_type(CONTROLLERS));
        assert_outcomes([refused.error_code], &[Err(Code::MismatchedEndpointType)]);
    }
}

pub fn describe_topic_partitions_follows_a_cursor(it: &mut Scene) {
    let topics = ["t", "unknown"].map(|name| TopicRequest::default().with_name(text(name)));
    let request = DescribeTopicPartitionsRequest::default()
        .with_topics(topics.into())
        .with_cursor(Some(Cursor::default().with_topic_name(text("t")).with_partition_index(1)));
    let page = it.ask(&request);
    assert_outcomes(page.topics.iter().map(|topic| topic.error_code), GOOD_THEN_MISSING);
    let partition = only(&page.topics[0].partitions);
    assert_eq!((partition.partition_index, partition.leader_id, page.next_cursor), (1, NODE, None));
}

pub fn describe_log_dirs_shows_sizes(it: &mut Scene) {
    let topics = ["t", "missing"].map(|name| {
        DescribableLogDirTopic::default().with_topic(text(name)).with_partitions(vec![0, 9])
    });
    let request = DescribeLogDirsRequest::default();
    let folder = only(it.ask(&request.clone().with_topics(Some(topics.into()))).results);
    assert_eq!(folder.log_dir.as_str(), it.broker.data_dir().to_str().unwrap());
    assert!(only(only(folder.topics).partitions).partition_size > 0);
    assert_eq!(only(only(it.ask(&request.with_topics(None)).results).topics).partitions.len(), 2);
}
