//! Making, changing and deleting topics.

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    alter_configs_request as whole, incremental_alter_configs_request as incremental,
};

use super::*;

pub const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub fn alter(topic: &str, operation: i8, key: &str, value: &str) -> IncrementalAlterConfigsRequest {
    let config = incremental::AlterableConfig::default()
        .with_name(text(key))
        .with_config_operation(operation)
        .with_value(Some(text(value)));
    let resource = incremental::AlterConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(text(topic));
    IncrementalAlterConfigsRequest::default()
        .with_resources(vec![resource.with_configs(vec![config])])
}

pub fn replace(topic: &str, settings: &[(&str, &str)]) -> AlterConfigsRequest {
    let configs = settings.iter().map(|(key, value)| {
        whole::AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)))
    });
    let resource = whole::AlterConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(text(topic));
    AlterConfigsRequest::default().with_resources(vec![resource.with_configs(configs.collect())])
}

#[test]
fn the_first_produce_to_a_topic_made_on_request_succeeds() {
    let (_broker, mut client) = start(&["topic.partitions=3"]);
    assert_eq!(client.describe("t").err(), Some(Code::UnknownTopicOrPartition));
    let made = only(client.ask(&metadata(&["t"])).topics);
    assert_eq!((made.error_code, made.partitions.len()), (0, 3));
    let topic = Topic { name: text("t"), id: made.topic_id };
    assert_eq!(client.look_up(&topic, LATEST).0, 0);
    assert_eq!(client.produce(&topic, batch(&["first"])), Ok(0));
}

#[test]
fn no_topic_is_made_on_request_if_that_is_off() {
    let (broker, mut client) = start(&["kafka.auto_create_topics=false"]);
    let refused = only(client.ask(&metadata(&["t"])).topics);
    assert_eq!(outcome(refused.error_code), Err(Code::UnknownTopicOrPartition));
    assert_eq!(broker.json("topic list"), json!([]));
}

#[test]
fn the_good_topics_are_made_although_others_in_the_request_are_bad() {
    let (_broker, mut client) = start(&["limits.partitions=50"]);
    client.create("old", 1, &[]);
    let (topics, expected): (Vec<_>, Vec<_>) = [
        (new_topic("first", 2, &[]), Ok(())),
        (new_topic("old", 1, &[]), Err(Code::TopicAlreadyExists)),
        (new_topic("a/b", 1, &[]), Err(Code::InvalidTopicException)),
        (new_topic("none", 0, &[]), Err(Code::InvalidPartitions)),
        (new_topic("many", 50, &[]), Err(Code::PolicyViolation)),
        (new_topic("odd", 1, &[("colour", "red")]), Err(Code::InvalidConfig)),
        (new_topic("last", -1, &[]), Ok(())),
    ]
    .into_iter()
    .unzip();
    let results = client.ask(&create_topics(topics)).topics;
    assert_eq!(Vec::from_iter(results.iter().map(|it| outcome(it.error_code))), expected);
    assert!(results.iter().all(|it| it.error_message.is_some() == (it.error_code != 0)));
    let all = client.ask(&MetadataRequest::default().with_topics(None)).topics;
    let names = all.iter().map(|it| it.name.as_ref().unwrap().as_str());
    assert_eq!(Vec::from_iter(names), ["first", "last", "old"]);
}

#[test]
fn validate_only_changes_nothing() {
    let (_broker, mut client) = start(&[]);
    let request = create_topics([new_topic("t", 1, &[])]).with_validate_only(true);
    assert_eq!(only(client.ask(&request).topics).error_code, 0);
    client.create("t", 1, &[("retention.ms", "5000")]);
    let request = alter("t", SET, "retention.ms", "1").with_validate_only(true);
    assert_eq!(only(client.ask(&request).responses).error_code, 0);
    assert_eq!(
        only(client.ask(&replace("t", &[]).with_validate_only(true)).responses).error_code,
        0
    );
    assert_eq!(client.setting("t", "retention.ms"), "5000");
}

#[test]
fn a_misspelt_cleanup_policy_is_an_invalid_config_with_a_message() {
    let (_broker, mut client) = start(&[]);
    let typo = [("cleanup.policy", "compcat")];
    client.create("t", 1, &[]);
    let made = only(client.ask(&create_topics([new_topic("u", 1, &typo)])).topics);
    let replaced = only(client.ask(&replace("t", &typo)).responses);
    let altered = only(client.ask(&alter("t", SET, typo[0].0, typo[0].1)).responses);
    for (code, message) in [
        (made.error_code, made.error_message),
        (replaced.error_code, replaced.error_message),
        (altered.error_code, altered.error_message),
    ] {
        assert_eq!(outcome(code), Err(Code::InvalidConfig));
        assert_says(&message, "compcat");
    }
}

#[test]
fn described_settings_can_be_written_straight_back() {
    let (_broker, mut client) = start(&[]);
    for (name, given) in [("plain", &[][..]), ("compact", &[("cleanup.policy", "compact")])] {
        client.create(name, 1, given);
        let before = client.configs(name).configs;
        let all = Vec::from_iter(before.iter().map(|it| (&*it.name, it.value.as_deref().unwrap())));
        let result = only(client.ask(&replace(name, &all)).responses);
        assert_eq!(outcome(result.error_code), Ok(()), "{:?}", result.error_message);
        let copy = format!("{name}-copy");
        client.create(&copy, 1, &all);
        for after in [client.configs(name).configs, client.configs(&copy).configs] {
            let after = after.iter().map(|it| (&*it.name, it.value.as_deref().unwrap()));
            assert_eq!(Vec::from_iter(after), all);
        }
    }
}

#[test]
fn settings_are_set_deleted_appended_to_and_subtracted_from() {
    let (_broker, mut client) = start(&[]);
    client.create("t", 1, &[]);
    for (operation, key, value, expected) in [
        (SET, "retention.ms", "5000", "5000"),
        (DELETE, "retention.ms", "", "604800000"),
        (APPEND, "cleanup.policy", "compact", "delete,compact"),
        (SUBTRACT, "cleanup.policy", "delete", "compact"),
    ] {
        assert_eq!(only(client.ask(&alter("t", operation, key, value)).responses).error_code, 0);
        assert_eq!(client.setting("t", key), expected);
    }
    let refused = only(client.ask(&alter("t", APPEND, "retention.ms", "1")).responses);
    assert_eq!(outcome(refused.error_code), Err(Code::InvalidConfig));
}

#[test]
fn replacing_the_settings_resets_those_left_out_but_not_the_durability() {
    let (_broker, mut client) = start(&[]);
    client.create("t", 1, &[("retention.ms", "5000"), ("durability", "async")]);
    client.ask(&replace("t", &[("retention.bytes", "1000000")]));
    let values =
        ["retention.ms", "retention.bytes", "durability"].map(|it| client.setting("t", it));
    assert_eq!(values, ["604800000", "1000000", "async"]);
}

#[test]
fn a_replication_factor_above_1_needs_a_setting_and_then_gets_one_copy_and_a_warning() {
    let (mut broker, mut client) = start(&[]);
    let request = create_topics([new_topic("t", 1, &[]).with_replication_factor(3)]);
    let refused = only(client.ask(&request).topics);
    assert_eq!(outcome(refused.error_code), Err(Code::InvalidReplicationFactor));
    assert_says(&refused.error_message, "kafka.accept_replication");

    broker.restart_with(&["kafka.accept_replication=true"]);
    let mut client = Client::of(&broker);
    let made = only(client.ask(&request).topics);
    assert_eq!((made.error_code, made.replication_factor), (0, 1));
    assert_eq!(only(client.describe("t").unwrap().partitions).replica_nodes, [NODE]);
    await_log(&broker, "asked for 3 copies");
}

#[test]
fn a_topic_made_again_has_a_new_id_and_the_old_id_reaches_nothing() {
    let (broker, mut client) = start(&[]);
    let old = client.create("t", 1, &[]);
    let by_id = MetadataRequestTopic::default().with_name(None).with_topic_id(old.id);
    let by_id = MetadataRequest::default().with_topics(Some(vec![by_id]));
    assert_eq!(only(client.ask(&by_id).topics).name, Some(text("t")));
    broker.ok("topic delete t --yes");
    let new = client.create("t", 1, &[]);

    assert_eq!(outcome(only(client.ask(&by_id).topics).error_code), Err(Code::UnknownTopicId));
    assert_eq!(client.produce(&old, batch(&["v"])), Err(Code::UnknownTopicId));
    assert_eq!(outcome(client.fetch(&old, 0).error_code), Err(Code::UnknownTopicId));
    assert_eq!(client.describe("t").unwrap().topic_id, new.id);
    assert_eq!(client.produce(&new, batch(&["v"])), Ok(0));
}

#[test]
fn records_cannot_be_deleted_past_the_end_or_from_a_topic_that_only_compacts() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[]);
    client.produce(&topic, batch(&["a", "b"])).unwrap();
    let starts = [3, 1, 0, LATEST].map(|before| client.trim(&topic, before));
    assert_eq!(starts, [Err(Code::OffsetOutOfRange), Ok(1), Ok(1), Ok(2)]);
    let compacted = client.create("c", 1, &[("cleanup.policy", "compact")]);
    assert_eq!(client.trim(&compacted, 0), Err(Code::PolicyViolation));
}

#[test]
fn pages_of_partitions_cover_each_once() {
    let (_broker, mut client) = start(&[]);
    let sizes = [("a", 3), ("b", 1), ("c", 4)];
    sizes.iter().for_each(|(name, size)| drop(client.create(name, *size, &[])));
    let all = sizes.iter().flat_map(|(name, size)| (0..*size).map(move |it| format!("{name}{it}")));
    for limit in 1..=9 {
        let mut request =
            DescribeTopicPartitionsRequest::default().with_response_partition_limit(limit);
        let mut seen = Vec::new();
        loop {
            let (page, before) = (client.ask(&request), seen.len());
            for topic in page.topics {
                let name = topic.name.unwrap().0;
                seen.extend(
                    topic.partitions.iter().map(|it| format!("{name}{}", it.partition_index)),
                );
            }
            assert!((1..=limit as usize).contains(&(seen.len() - before)));
            let Some(next) = page.next_cursor else { break };
            let cursor = describe_topic_partitions_request::Cursor::default();
            request.cursor = Some(
                cursor.with_topic_name(next.topic_name).with_partition_index(next.partition_index),
            );
        }
        assert_eq!(seen, Vec::from_iter(all.clone()), "in pages of {limit}");
    }
}
