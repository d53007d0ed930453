//! One file for each API that is served, headed by its versions and how it differs from Kafka.

mod alter_configs;
mod api_versions;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_partitions;
mod create_topics;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_topic_partitions;
mod fetch;
mod find_coordinator;
mod groups;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_groups;
mod list_offsets;
mod lists;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod operations;
mod prelude;
mod produce;
mod sync_group;

use kafka_protocol::messages::*;

pub use api_versions::versions_refusal;
pub use produce::write_all;

use super::dispatch::Entry;

/// What is advertised, and all that is served.
pub static APIS: &[Entry] = &[
    Entry::of::<ApiVersionsRequest>(),
    Entry::of::<MetadataRequest>(),
    Entry::of::<ProduceRequest>(),
    Entry::of::<FetchRequest>(),
    Entry::of::<ListOffsetsRequest>(),
    Entry::of::<OffsetForLeaderEpochRequest>(),
    Entry::of::<InitProducerIdRequest>(),
    Entry::of::<FindCoordinatorRequest>(),
    Entry::of::<OffsetCommitRequest>(),
    Entry::of::<OffsetFetchRequest>(),
    Entry::of::<OffsetDeleteRequest>(),
    Entry::of::<JoinGroupRequest>(),
    Entry::of::<SyncGroupRequest>(),
    Entry::of::<HeartbeatRequest>(),
    Entry::of::<LeaveGroupRequest>(),
    Entry::of::<ConsumerGroupHeartbeatRequest>(),
    Entry::of::<ConsumerGroupDescribeRequest>(),
    Entry::of::<DescribeGroupsRequest>(),
    Entry::of::<ListGroupsRequest>(),
    Entry::of::<DeleteGroupsRequest>(),
    Entry::of::<CreateTopicsRequest>(),
    Entry::of::<DeleteTopicsRequest>(),
    Entry::of::<CreatePartitionsRequest>(),
    Entry::of::<DeleteRecordsRequest>(),
    Entry::of::<DescribeConfigsRequest>(),
    Entry::of::<AlterConfigsRequest>(),
    Entry::of::<IncrementalAlterConfigsRequest>(),
    Entry::of::<DescribeClusterRequest>(),
    Entry::of::<DescribeTopicPartitionsRequest>(),
    Entry::of::<DescribeLogDirsRequest>(),
];
