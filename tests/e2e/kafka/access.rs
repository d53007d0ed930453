//! Every Kafka API, for the [matrix](crate::access::matrix).

use std::collections::BTreeSet;
use std::fmt::Debug;

use kafka_protocol::messages::{
    alter_configs_request as alter, alter_user_scram_credentials_request as scram,
    create_partitions_request as grow, describe_producers_request as producers,
    describe_topic_partitions_request as paged, incremental_alter_configs_request as incremental,
    write_txn_markers_request as markers,
};

use super::*;
use crate::access::matrix::*;
use crate::access::password_of;

const DENIALS: [Code; 4] = [
    Code::TopicAuthorizationFailed,
    Code::GroupAuthorizationFailed,
    Code::ClusterAuthorizationFailed,
    Code::TransactionalIdAuthorizationFailed,
];

/// The last versions that name a topic, or that a client may send.
fn version_of<R: Request>() -> i16 {
    match ApiKey::try_from(R::KEY).unwrap() {
        ApiKey::Produce | ApiKey::Fetch => 12,
        ApiKey::OffsetCommit | ApiKey::OffsetFetch => 9,
        ApiKey::AddPartitionsToTxn => 3,
        ApiKey::DeleteTopics | ApiKey::InitProducerId => 5,
        _ => R::VERSIONS.max,
    }
}

fn op<R: Request<Response: Debug>>(
    needs: &'static [Need],
    request: impl Fn(Transactor) -> R + 'static,
) -> Operation<'static> {
    let attempt = move |scene: &Scene, user: Option<&str>| {
        let mut client = Client::of(&scene.broker);
        user.iter().for_each(|user| client.log_in(user, &password_of(user)).unwrap());
        let held = &scene.transaction;
        let pending = client.send_in(
            version_of::<R>(),
            &request(Transactor::of("x", held.producer_id, held.producer_epoch as i16)),
        );
        if client.is_closed() {
            return Verdict::NeedsLogin;
        }
        // Each API has its codes in places of its own.
        let reply = format!("{:?}", client.receive(pending));
        // This one says only that a new topic's settings are withheld.
        let reply = reply.replace("topic_config_error_code: ", "");
        let codes = reply
            .split("error_code: ")
            .skip(1)
            .map(|it| it.split([',', ' ']).next().unwrap().parse().unwrap());
        let codes: Vec<_> = codes.filter_map(Code::try_from_code).collect();
        if codes.iter().any(|it| DENIALS.contains(it)) {
            Verdict::Denied
        } else {
            Verdict::allowed(codes)
        }
    };
    Operation { name: R::KEY.to_string(), needs, attempt: Box::new(attempt) }
}

fn t() -> Topic {
    Topic { name: text("t"), id: Uuid::nil() }
}

fn keyed_produce() -> ProduceRequest {
    t().produce(0, keyed(Compression::Lz4, &["k"]))
}

pub fn acl_of_bob() -> create_acls_request::AclCreation {
    create_acls_request::AclCreation::default()
        .with_resource_type(TOPIC)
        .with_resource_name(text("t"))
        .with_principal(text("User:bob"))
        .with_host(text("*"))
        .with_operation(3)
        .with_permission_type(3)
}

pub fn any_acl() -> DescribeAclsRequest {
    let any =
        DescribeAclsRequest::default().with_resource_type_filter(1).with_pattern_type_filter(1);
    let any =
        any.with_resource_name_filter(None).with_principal_filter(None).with_host_filter(None);
    any.with_operation(1).with_permission_type(1)
}

pub fn credential(user: &str) -> scram::ScramCredentialUpsertion {
    let upsertion =
        scram::ScramCredentialUpsertion::default().with_name(text(user)).with_mechanism(1);
    upsertion
        .with_iterations(4096)
        .with_salt("salt".into())
        .with_salted_password(vec![7; 32].into())
}

#[rustfmt::skip]
fn operations() -> Vec<Operation<'static>> {
    vec![
        op(&[SEE], |_| metadata(&["t"])),
        op(&[CREATE], |_| metadata(&["t"])),
        op(&[WRITE], |_| keyed_produce()),
        op(&[WRITE, TRANSACT], |it| t().produce(0, it.keyed_batch()).with_transactional_id(Some(it.id))),
        op(&[READ], |_| t().fetch([(0, 0)])),
        op(&[SEE], |_| t().list_offsets(LATEST)),
        op(&[SEE], |_| t().end_of_epoch(1)),
        op(&[], |_| InitProducerIdRequest::default().with_transactional_id(None)),
        op(&[], |_| FindCoordinatorRequest::default().with_coordinator_keys(vec![text("g")])),

        op(&[CREATE], |_| create_topics([new_topic("t", 1, &[])])),
        op(&[DELETE], |_| DeleteTopicsRequest::default().with_topic_names(vec![text("t")])),
        op(&[ALTER], |_| CreatePartitionsRequest::default().with_topics(vec![grow::CreatePartitionsTopic::default().with_name(text("t")).with_count(2)])),
        op(&[DELETE], |_| t().delete_records(1)),
        op(&[SEE_SETTINGS], |_| DescribeConfigsRequest::default().with_resources(vec![resource(TOPIC, "t")])),
        op(&[CONFIGURE], |_| AlterConfigsRequest::default().with_resources(vec![alter::AlterConfigsResource::default().with_resource_type(TOPIC).with_resource_name(text("t"))])),
        op(&[CONFIGURE], |_| IncrementalAlterConfigsRequest::default().with_resources(vec![incremental::AlterConfigsResource::default().with_resource_type(TOPIC).with_resource_name(text("t"))])),
        op(&[], |_| DescribeClusterRequest::default()),
        op(&[SEE], |_| DescribeTopicPartitionsRequest::default().with_topics(vec![paged::TopicRequest::default().with_name(text("t"))])),
        op(&[ADMIN], |_| DescribeLogDirsRequest::default()),
        op(&[ADMIN], |_| AlterPartitionReassignmentsRequest::default()),
        op(&[ADMIN], |_| ListPartitionReassignmentsRequest::default()),
        op(&[ADMIN], |_| ElectLeadersRequest::default()),
        op(&[ADMIN], |_| DescribeQuorumRequest::default()),

        op(&[TRANSACT], |_| init_producer_id("x")),
        op(&[TRANSACT, WRITE], |it| it.add_partitions("t", &[0])),
        op(&[TRANSACT, COMMIT], |it| it.add_offsets()),
        op(&[TRANSACT, COMMIT, READ], |it| it.offset_commit(1)),
        op(&[TRANSACT], |it| it.end_txn(false)),
        op(&[], |_| ListTransactionsRequest::default()),
        op(&[SEE_TXN], |it| DescribeTransactionsRequest::default().with_transactional_ids(vec![it.id])),
        op(&[READ], |_| DescribeProducersRequest::default().with_topics(vec![producers::TopicRequest::default().with_name(text("t")).with_partition_indexes(vec![0])])),
        op(&[ADMIN], |it| WriteTxnMarkersRequest::default().with_markers(vec![markers::WritableTxnMarker::default().with_producer_id(it.producer_id).with_topics(vec![markers::WritableTxnMarkerTopic::default().with_name(text("t")).with_partition_indexes(vec![0])])])),

        op(&[ADMIN], |_| CreateAclsRequest::default().with_creations(vec![acl_of_bob()])),
        op(&[ADMIN], |_| any_acl()),
        op(&[ADMIN], |_| DescribeClientQuotasRequest::default()),
        op(&[ADMIN], |_| DeleteAclsRequest::default().with_filters(vec![Default::default()])),
        op(&[ADMIN], |_| DescribeUserScramCredentialsRequest::default()),
        op(&[ADMIN], |_| AlterUserScramCredentialsRequest::default().with_upsertions(vec![credential("new")])),

        op(&[COMMIT, READ], |_| offset_commit("g", 1)),
        op(&[SEE_GROUP, SEE], |_| offset_fetch("g")),
        op(&[DELETE_GROUP, SEE], |_| offset_delete("g")),
        op(&[], |_| ListGroupsRequest::default()),
        op(&[SEE_GROUP], |_| DescribeGroupsRequest::default().with_groups(vec![text("g")])),
        op(&[SEE_GROUP], |_| ConsumerGroupDescribeRequest::default().with_group_ids(vec![text("g")])),
        op(&[DELETE_GROUP, SEE], |_| DeleteGroupsRequest::default().with_groups_names(vec![text("g")])),
        op(&[JOIN], |_| SyncGroupRequest::default().with_group_id(text("g"))),
        op(&[JOIN], |_| HeartbeatRequest::default().with_group_id(text("g"))),
        op(&[JOIN], |_| LeaveGroupRequest::default().with_group_id(text("g"))),
        op(&[JOIN], |_| join_group("g")),
        op(&[JOIN, READ], |_| first_heartbeat("g", "m")),
    ]
}

#[test]
fn each_api_needs_just_its_rights() {
    let mut scene = Scene::new();
    operations().iter().for_each(|operation| scene.check(operation));
}

#[test]
fn a_user_who_may_only_create_a_topic_is_not_told_its_settings() {
    let broker = crate::access::locked(&[]);
    broker.ok("acl grant ann create --topic t");
    let mut client = Client::of(&broker);
    client.log_in("ann", &password_of("ann")).unwrap();
    let created = only(client.ask(&create_topics([new_topic("t", 1, &[])])).topics);
    assert_eq!(outcome(created.error_code), Ok(()));
    assert_eq!(outcome(created.topic_config_error_code), Err(Code::TopicAuthorizationFailed));
    assert!(created.configs.unwrap_or_default().is_empty());
}

#[test]
fn every_api_but_those_of_the_login_is_in_the_table() {
    let (_broker, mut client) = start(&[]);
    let listed =
        client.ask(&ApiVersionsRequest::default()).api_keys.into_iter().map(|it| it.api_key);
    let greetings =
        [ApiKey::ApiVersions, ApiKey::SaslHandshake, ApiKey::SaslAuthenticate].map(|it| it as i16);
    let tried = operations().into_iter().map(|it| it.name.parse().unwrap()).chain(greetings);
    assert_eq!(BTreeSet::from_iter(tried), listed.collect());
}
