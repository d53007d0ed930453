//! Every API in every version that is advertised, with a request that works and one that fails.
//!
//! The requests have something in every array, so that each API's statement of its fields is put to
//! use. A reply that set a field which its version lacks would close the connection.

mod accounts;
mod admin;
mod groups;
mod placement;
mod records;
mod transactions;

use std::collections::BTreeSet;

use super::*;

/// A broker whose topic `t` has two partitions, and in the first the records `a` and `b`.
struct Scene {
    broker: Broker,
    client: Client,
    topic: Topic,
    version: i16,
}

impl Scene {
    #[track_caller]
    fn ask<R: Request>(&mut self, request: &R) -> R::Response {
        self.client.ask_in(self.version, request)
    }

    /// A name that no other version's check has used.
    fn name(&self) -> String {
        format!("v{}", self.version)
    }

    /// `value`, if the version is at least `first`.
    fn since<T>(&self, first: i16, value: T) -> Option<T> {
        (self.version >= first).then_some(value)
    }
}

fn in_every_version(api: ApiKey, check: fn(&mut Scene)) {
    let (broker, mut client) = start(&[]);
    let topic = client.create("t", 2, &[]);
    client.produce(&topic, batch(&["a", "b"])).unwrap();
    let listed = client.ask(&ApiVersionsRequest::default()).api_keys;
    let listed = only(listed.into_iter().filter(|it| it.api_key == api as i16));
    // Produce is listed from a version that it refuses, as in Kafka.
    let first = if api == ApiKey::Produce { 3 } else { listed.min_version };
    let mut scene = Scene { broker, client, topic, version: first };
    for version in first..=listed.max_version {
        eprintln!("version {version}");
        scene.version = version;
        check(&mut scene);
    }
}

#[track_caller]
fn assert_outcomes(codes: impl IntoIterator<Item = i16>, expected: &[Result<(), Code>]) {
    assert_eq!(Vec::from_iter(codes.into_iter().map(outcome)), expected);
}

macro_rules! checks {
    ($($api:ident => $module:ident::$check:ident,)*) => {
        const CHECKED: &[ApiKey] = &[$(ApiKey::$api),*];
        $(
            #[test]
            fn $check() {
                in_every_version(ApiKey::$api, $module::$check);
            }
        )*
    };
}

checks! {
    ApiVersions => records::api_versions_lists_itself,
    Metadata => records::metadata_describes_the_node_and_topics,
    Produce => records::produce_stores_a_batch,
    Fetch => records::fetch_returns_records,
    ListOffsets => records::list_offsets_finds_a_time,
    OffsetForLeaderEpoch => records::offset_for_leader_epoch_finds_the_end,
    InitProducerId => records::init_producer_id_gives_new_ids,
    FindCoordinator => groups::find_coordinator_names_the_node,
    OffsetCommit => groups::offset_commit_stores_a_bookmark,
    OffsetFetch => groups::offset_fetch_returns_a_bookmark,
    OffsetDelete => groups::offset_delete_removes_a_bookmark,
    JoinGroup => groups::join_group_begins_a_generation,
    SyncGroup => groups::sync_group_hands_out_an_assignment,
    Heartbeat => groups::heartbeat_checks_the_generation,
    LeaveGroup => groups::leave_group_removes_a_member,
    ConsumerGroupHeartbeat => groups::consumer_group_heartbeat_assigns,
    ConsumerGroupDescribe => groups::consumer_group_describe_shows_members,
    DescribeGroups => groups::describe_groups_shows_both_protocols,
    ListGroups => groups::list_groups_filters,
    DeleteGroups => groups::delete_groups_removes_a_group,
    CreateTopics => admin::create_topics_makes_a_topic,
    DeleteTopics => admin::delete_topics_removes_a_topic,
    CreatePartitions => admin::create_partitions_grows_a_topic,
    DeleteRecords => admin::delete_records_moves_the_start,
    DescribeConfigs => admin::describe_configs_shows_settings,
    AlterConfigs => admin::alter_configs_replaces_settings,
    IncrementalAlterConfigs => admin::incremental_alter_configs_sets_one,
    DescribeCluster => admin::describe_cluster_names_the_node,
    DescribeTopicPartitions => admin::describe_topic_partitions_follows_a_cursor,
    DescribeLogDirs => admin::describe_log_dirs_shows_sizes,
    AlterPartitionReassignments => placement::alter_reassignments_takes_only_the_one_node,
    ListPartitionReassignments => placement::list_reassignments_finds_none,
    ElectLeaders => placement::elect_leaders_finds_no_need,
    DescribeQuorum => placement::describe_quorum_names_the_node,
    AddPartitionsToTxn => transactions::add_partitions_to_txn_adds_all_or_none,
    AddOffsetsToTxn => transactions::add_offsets_to_txn_opens_a_transaction,
    TxnOffsetCommit => transactions::txn_offset_commit_stores_a_bookmark_with_the_commit,
    EndTxn => transactions::end_txn_commits_and_may_be_repeated,
    ListTransactions => transactions::list_transactions_filters,
    DescribeTransactions => transactions::describe_transactions_names_the_partitions,
    DescribeProducers => transactions::describe_producers_shows_where_a_transaction_begins,
    WriteTxnMarkers => transactions::write_txn_markers_aborts_and_never_commits,
    SaslHandshake => accounts::sasl_handshake_lists_the_mechanisms,
    SaslAuthenticate => accounts::sasl_authenticate_checks_the_password,
    CreateAcls => accounts::create_acls_refuses_what_no_rule_can_say,
    DescribeAcls => accounts::describe_acls_filters,
    DeleteAcls => accounts::delete_acls_removes_what_matches,
    DescribeClientQuotas => accounts::describe_quotas_lists_the_users_that_have_any,
    DescribeUserScramCredentials => accounts::describe_credentials_lists_the_mechanisms,
    AlterUserScramCredentials => accounts::alter_credentials_makes_and_removes_a_user,
}

#[test]
fn every_advertised_api_is_checked_here() {
    let (_broker, mut client) = start(&[]);
    let listed = client.ask(&ApiVersionsRequest::default()).api_keys;
    let checked = BTreeSet::from_iter(CHECKED.iter().map(|api| *api as i16));
    assert_eq!(BTreeSet::from_iter(listed.iter().map(|it| it.api_key)), checked);
}
