//! One file for each API that is served. Each begins with its versions and its differences from Kafka.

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

use super::dispatch::Handler;
use super::error::{Fatal, api_name};

/// The APIs that are served, which ApiVersions advertises.
pub static APIS: &[Handler] = &[
    Handler::of::<ApiVersionsRequest>(ApiKey::ApiVersions),
    Handler::of::<MetadataRequest>(ApiKey::Metadata),
    Handler::of::<ProduceRequest>(ApiKey::Produce),
    Handler::of::<FetchRequest>(ApiKey::Fetch),
    Handler::of::<ListOffsetsRequest>(ApiKey::ListOffsets),
    Handler::of::<OffsetForLeaderEpochRequest>(ApiKey::OffsetForLeaderEpoch),
    Handler::of::<InitProducerIdRequest>(ApiKey::InitProducerId),
    Handler::of::<FindCoordinatorRequest>(ApiKey::FindCoordinator),
    Handler::of::<OffsetCommitRequest>(ApiKey::OffsetCommit),
    Handler::of::<OffsetFetchRequest>(ApiKey::OffsetFetch),
    Handler::of::<OffsetDeleteRequest>(ApiKey::OffsetDelete),
    Handler::of::<JoinGroupRequest>(ApiKey::JoinGroup),
    Handler::of::<SyncGroupRequest>(ApiKey::SyncGroup),
    Handler::of::<HeartbeatRequest>(ApiKey::Heartbeat),
    Handler::of::<LeaveGroupRequest>(ApiKey::LeaveGroup),
    Handler::of::<ConsumerGroupHeartbeatRequest>(ApiKey::ConsumerGroupHeartbeat),
    Handler::of::<ConsumerGroupDescribeRequest>(ApiKey::ConsumerGroupDescribe),
    Handler::of::<DescribeGroupsRequest>(ApiKey::DescribeGroups),
    Handler::of::<ListGroupsRequest>(ApiKey::ListGroups),
    Handler::of::<DeleteGroupsRequest>(ApiKey::DeleteGroups),
    Handler::of::<CreateTopicsRequest>(ApiKey::CreateTopics),
    Handler::of::<DeleteTopicsRequest>(ApiKey::DeleteTopics),
    Handler::of::<CreatePartitionsRequest>(ApiKey::CreatePartitions),
    Handler::of::<DeleteRecordsRequest>(ApiKey::DeleteRecords),
    Handler::of::<DescribeConfigsRequest>(ApiKey::DescribeConfigs),
    Handler::of::<AlterConfigsRequest>(ApiKey::AlterConfigs),
    Handler::of::<IncrementalAlterConfigsRequest>(ApiKey::IncrementalAlterConfigs),
    Handler::of::<DescribeClusterRequest>(ApiKey::DescribeCluster),
    Handler::of::<DescribeTopicPartitionsRequest>(ApiKey::DescribeTopicPartitions),
    Handler::of::<DescribeLogDirsRequest>(ApiKey::DescribeLogDirs),
    Handler::of::<AddPartitionsToTxnRequest>(ApiKey::AddPartitionsToTxn),
    Handler::of::<AddOffsetsToTxnRequest>(ApiKey::AddOffsetsToTxn),
    Handler::of::<TxnOffsetCommitRequest>(ApiKey::TxnOffsetCommit),
    Handler::of::<EndTxnRequest>(ApiKey::EndTxn),
    Handler::of::<ListTransactionsRequest>(ApiKey::ListTransactions),
    Handler::of::<DescribeTransactionsRequest>(ApiKey::DescribeTransactions),
    Handler::of::<DescribeProducersRequest>(ApiKey::DescribeProducers),
    Handler::of::<WriteTxnMarkersRequest>(ApiKey::WriteTxnMarkers),
    Handler::of::<SaslHandshakeRequest>(ApiKey::SaslHandshake),
    Handler::of::<SaslAuthenticateRequest>(ApiKey::SaslAuthenticate),
    Handler::of::<DescribeAclsRequest>(ApiKey::DescribeAcls),
    Handler::of::<CreateAclsRequest>(ApiKey::CreateAcls),
    Handler::of::<DeleteAclsRequest>(ApiKey::DeleteAcls),
    Handler::of::<DescribeClientQuotasRequest>(ApiKey::DescribeClientQuotas),
    Handler::of::<DescribeUserScramCredentialsRequest>(ApiKey::DescribeUserScramCredentials),
    Handler::of::<AlterUserScramCredentialsRequest>(ApiKey::AlterUserScramCredentials),
];

pub fn handler_of(key: i16) -> Result<&'static Handler, Fatal> {
    let handler = APIS.iter().find(|handler| handler.key as i16 == key);
    let unserved = || format!("it sent {}, which is not served", api_name(key));
    handler.ok_or_else(|| Fatal::Protocol(unserved()))
}
