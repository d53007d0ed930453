//! The table of the APIs that are served. A connection looks each request up here, and ApiVersions
//! advertises the same rows.

use kafka_protocol::messages::*;

use crate::kafka::dispatch::Handler;
use crate::kafka::error::{Fatal, api_name};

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
    Handler::of::<DescribeQuorumRequest>(ApiKey::DescribeQuorum),
    Handler::of::<ElectLeadersRequest>(ApiKey::ElectLeaders),
    Handler::of::<AlterPartitionReassignmentsRequest>(ApiKey::AlterPartitionReassignments),
    Handler::of::<ListPartitionReassignmentsRequest>(ApiKey::ListPartitionReassignments),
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
