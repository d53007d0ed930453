//! The usual requests about topics and records. Each suits every version of its API.

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::*;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::offset_for_leader_epoch_request::*;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;

use super::*;

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
pub const MAX_TIMESTAMP: i64 = -3;
/// The kinds of resource that have settings.
pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
/// A wait that outlasts any test.
pub const FOR_EVER_MS: i32 = 3_600_000;

pub struct Topic {
    pub name: TopicName,
    pub id: Uuid,
}

impl Topic {
    pub fn missing() -> Topic {
        Topic { name: text("missing"), id: Uuid::from_u128(7) }
    }

    pub fn produce(&self, partition: i32, batch: Bytes) -> ProduceRequest {
        let data = PartitionProduceData::default().with_index(partition).with_records(Some(batch));
        let topic = TopicProduceData::default().with_name(self.name.clone()).with_topic_id(self.id);
        ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(30_000)
            .with_topic_data(vec![topic.with_partition_data(vec![data])])
    }

    /// A fetch from each partition and offset, which does not wait.
    pub fn fetch(&self, from: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
        let partitions = from.into_iter().map(|(partition, offset)| {
            FetchPartition::default()
                .with_partition(partition)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(1 << 20)
        });
        let topic = FetchTopic::default().with_topic(self.name.clone()).with_topic_id(self.id);
        FetchRequest::default()
            .with_min_bytes(1)
            .with_topics(vec![topic.with_partitions(partitions.collect())])
    }

    pub fn list_offsets(&self, time: i64) -> ListOffsetsRequest {
        let partition = ListOffsetsPartition::default().with_timestamp(time);
        let topic = ListOffsetsTopic::default().with_name(self.name.clone());
        ListOffsetsRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }

    pub fn end_of_epoch(&self, epoch: i32) -> OffsetForLeaderEpochRequest {
        let partition = OffsetForLeaderPartition::default().with_leader_epoch(epoch);
        let topic = OffsetForLeaderTopic::default().with_topic(self.name.clone());
        OffsetForLeaderEpochRequest::default()
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }

    pub fn delete_records(&self, before: i64) -> DeleteRecordsRequest {
        let partition = DeleteRecordsPartition::default().with_offset(before);
        let topic = DeleteRecordsTopic::default().with_name(self.name.clone());
        DeleteRecordsRequest::default().with_topics(vec![topic.with_partitions(vec![partition])])
    }
}

pub fn new_topic(name: &str, partitions: i32, settings: &[(&str, &str)]) -> CreatableTopic {
    let configs = settings.iter().map(|(key, value)| {
        CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
    });
    CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(-1)
        .with_configs(configs.collect())
}

pub fn create_topics(topics: impl Into<Vec<CreatableTopic>>) -> CreateTopicsRequest {
    CreateTopicsRequest::default().with_topics(topics.into())
}

/// It asks for missing topics to be made.
pub fn metadata(names: &[&str]) -> MetadataRequest {
    let topics = names.iter().map(|it| MetadataRequestTopic::default().with_name(Some(text(it))));
    MetadataRequest::default().with_topics(Some(topics.collect()))
}

pub fn resource(kind: i8, name: &str) -> DescribeConfigsResource {
    DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys(None)
}

#[track_caller]
pub fn produced(response: ProduceResponse) -> PartitionProduceResponse {
    only(only(response.responses).partition_responses)
}

#[track_caller]
pub fn fetched(response: FetchResponse) -> PartitionData {
    assert_eq!(outcome(response.error_code), Ok(()));
    only(only(response.responses).partitions)
}

/// Calls about partition 0.
impl Client {
    #[track_caller]
    pub fn create(&mut self, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        let made = only(self.ask(&create_topics([new_topic(name, partitions, settings)])).topics);
        assert_eq!(outcome(made.error_code), Ok(()), "{:?}", made.error_message);
        Topic { name: made.name, id: made.topic_id }
    }

    /// What Metadata says of a topic, without making it.
    #[track_caller]
    pub fn describe(&mut self, name: &str) -> Result<MetadataResponseTopic, Code> {
        let topic = only(self.ask(&metadata(&[name]).with_allow_auto_topic_creation(false)).topics);
        outcome(topic.error_code).map(|()| topic)
    }

    #[track_caller]
    pub fn configs(&mut self, topic: &str) -> DescribeConfigsResult {
        let request =
            DescribeConfigsRequest::default().with_resources(vec![resource(TOPIC, topic)]);
        only(self.ask(&request).results)
    }

    #[track_caller]
    pub fn setting(&mut self, topic: &str, key: &str) -> String {
        let configs = self.configs(topic).configs.into_iter();
        only(configs.filter(|it| &*it.name == key)).value.unwrap().to_string()
    }

    /// Returns the batch's offset.
    #[track_caller]
    pub fn produce(&mut self, topic: &Topic, batch: Bytes) -> Result<i64, Code> {
        let stored = produced(self.ask(&topic.produce(0, batch)));
        outcome(stored.error_code).map(|()| stored.base_offset)
    }

    #[track_caller]
    pub fn fetch(&mut self, topic: &Topic, offset: i64) -> PartitionData {
        fetched(self.ask(&topic.fetch([(0, offset)])))
    }

    /// The offset for a time, and its record's time.
    #[track_caller]
    pub fn look_up(&mut self, topic: &Topic, time: i64) -> (i64, i64) {
        let found = only(only(self.ask(&topic.list_offsets(time)).topics).partitions);
        assert_eq!(outcome(found.error_code), Ok(()));
        (found.offset, found.timestamp)
    }

    /// Returns the new start.
    #[track_caller]
    pub fn trim(&mut self, topic: &Topic, before: i64) -> Result<i64, Code> {
        let trimmed = only(only(self.ask(&topic.delete_records(before)).topics).partitions);
        outcome(trimmed.error_code).map(|()| trimmed.low_watermark)
    }
}
