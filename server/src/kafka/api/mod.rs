//! One file for each API that is served, headed by its versions and how it differs from Kafka.

#![allow(refining_impl_trait, reason = "naming its response makes a handler easier to read")]

mod acls;
mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod alter_configs;
mod alter_user_scram_credentials;
mod api_versions;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_acls;
mod create_partitions;
mod create_topics;
mod delete_acls;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_acls;
mod describe_client_quotas;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_topic_partitions;
mod describe_transactions;
mod describe_user_scram_credentials;
mod end_txn;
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
mod list_transactions;
mod lists;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod operations;
mod prelude;
mod produce;
mod sasl_authenticate;
mod sasl_handshake;
mod sync_group;
mod transactions;
mod txn_offset_commit;
mod write_txn_markers;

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
    Entry::of::<AddPartitionsToTxnRequest>(),
    Entry::of::<AddOffsetsToTxnRequest>(),
    Entry::of::<TxnOffsetCommitRequest>(),
    Entry::of::<EndTxnRequest>(),
    Entry::of::<ListTransactionsRequest>(),
    Entry::of::<DescribeTransactionsRequest>(),
    Entry::of::<DescribeProducersRequest>(),
    Entry::of::<WriteTxnMarkersRequest>(),
    Entry::of::<SaslHandshakeRequest>(),
    Entry::of::<SaslAuthenticateRequest>(),
    Entry::of::<DescribeAclsRequest>(),
    Entry::of::<CreateAclsRequest>(),
    Entry::of::<DeleteAclsRequest>(),
    Entry::of::<DescribeClientQuotasRequest>(),
    Entry::of::<DescribeUserScramCredentialsRequest>(),
    Entry::of::<AlterUserScramCredentialsRequest>(),
];
