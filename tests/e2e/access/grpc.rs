//! Every gRPC call, for the [matrix](super::matrix).

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use tidelog_client::ErrorKind;
use tidelog_proto::v1::accounts_client::AccountsClient as Accounts;
use tidelog_proto::v1::admin_client::AdminClient as Admin;
use tidelog_proto::v1::groups_client::GroupsClient as Groups;
use tidelog_proto::v1::log_client::LogClient as Log;
use tidelog_proto::v1::queues_client::QueuesClient as Queues;
use tidelog_proto::v1::transactions_client::TransactionsClient as Transactions;
use tidelog_proto::v1::*;
use tokio_stream::once;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Response, Status, Streaming};

use super::matrix::*;
use super::password_of;

pub fn channel(scene: &Scene) -> Channel {
    Endpoint::from_shared(scene.broker.url()).unwrap().connect_lazy()
}

pub fn login(user: Option<&str>) -> impl FnMut(Request<()>) -> Result<Request<()>, Status> + use<> {
    let header = user
        .map(|it| format!("Basic {}", BASE64_STANDARD.encode(format!("{it}:{}", password_of(it)))));
    move |mut request| {
        header
            .iter()
            .for_each(|it| _ = request.metadata_mut().insert("authorization", it.parse().unwrap()));
        Ok(request)
    }
}

fn judge(outcome: Result<(), Status>) -> Verdict {
    let error = outcome
        .as_ref()
        .err()
        .map(|it| (it.code(), tidelog_proto::from_status(it).unwrap().kind()));
    match error {
        Some((Code::Unauthenticated, ErrorKind::Unauthenticated)) => Verdict::NeedsLogin,
        // Somebody else's token is as if it were not there.
        Some(
            (Code::PermissionDenied, ErrorKind::PermissionDenied { .. })
            | (_, ErrorKind::TokenNotFound),
        ) => Verdict::Denied,
        _ => Verdict::allowed(error),
    }
}

/// A stream tells of a refusal in a message.
async fn first<T>(
    response: Response<Streaming<T>>,
    error: fn(T) -> Option<Error>,
) -> Result<(), Status> {
    let error = error(response.into_inner().message().await?.expect("it has a message"));
    error.map_or(Ok(()), |it| Err(tidelog_proto::to_status(it.into())))
}

macro_rules! table {
    ($scene:ident; $($Service:ident.$method:ident($request:expr) $(.then($error:expr))? => $needs:expr;)*) => {
        [$(Operation {
            name: stringify!($method).to_owned(),
            needs: &$needs,
            attempt: Box::new(|$scene, user| judge($scene.runtime.block_on(async {
                let _response = $Service::with_interceptor(channel($scene), login(user)).$method($request).await?;
                $(first(_response, $error).await?;)?
                Ok(())
            }))),
        }),*]
    };
}

/// A message with these fields, each converted, and the rest at their defaults.
macro_rules! m {
    ($Type:ident $($field:ident: $value:expr),*) => {{
        #[allow(clippy::needless_update)]
        $Type { $($field: $value.into(),)* ..Default::default() }
    }};
}

fn produce(transaction: Option<&Scene>) -> ProduceRequest {
    let record = Record { key: Some("k".into()), ..Record::default() };
    m!(ProduceRequest topic: "t", records: [record], transaction: transaction.map(|it| it.transaction.clone()))
}

fn commit(transaction: Option<&Scene>) -> CommitRequest {
    m!(CommitRequest group: "g", bookmarks: [m!(Bookmark topic: "t")], transaction: transaction.map(|it| it.transaction.clone()))
}

fn seek(force: bool) -> SeekRequest {
    m!(SeekRequest group: "g", topic: "t", to: seek_request::To::Shift(1), force: force)
}

#[rustfmt::skip]
fn operations() -> impl IntoIterator<Item = Operation<'static>> {
    table! { scene;
        Log.produce(produce(None)) => [WRITE];
        Log.produce(produce(Some(scene))) => [WRITE, TRANSACT];
        Log.produce_stream(once(produce(None))).then(|it| it.error) => [WRITE];
        Log.init_producer(m!(InitProducerRequest)) => [];
        Log.fetch(m!(FetchRequest topic: "t")) => [READ];
        Log.subscribe(once(m!(SubscribeRequest follow: [m!(Cursor topic: "t")]))).then(|it| it.error) => [READ];
        Log.check_filter(m!(CheckFilterRequest)) => [];
        Log.get(m!(GetRequest topic: "t", key: "k")) => [READ];
        Log.list_offsets(m!(ListOffsetsRequest topic: "t")) => [SEE];

        Admin.get_info(m!(GetInfoRequest)) => [];
        Admin.get_status(m!(GetStatusRequest)) => [];
        Admin.get_cluster(m!(GetClusterRequest)) => [];
        Admin.set_node_duty(m!(SetNodeDutyRequest node: 1_u32)) => [ADMIN];
        Admin.balance_cluster(m!(BalanceClusterRequest)) => [ADMIN];
        Admin.list_topics(m!(ListTopicsRequest)) => [];
        Admin.create_topic(m!(CreateTopicRequest name: "t", if_not_exists: true)) => [CREATE];
        Admin.get_topic(m!(GetTopicRequest name: "t")) => [SEE];
        Admin.describe_topic(m!(DescribeTopicRequest name: "t")) => [SEE];
        Admin.alter_topic(m!(AlterTopicRequest name: "t", partitions: 2)) => [ALTER];
        Admin.alter_topic(m!(AlterTopicRequest name: "t", unset: ["cleanup.policy".to_owned()])) => [CONFIGURE];
        Admin.alter_topic(m!(AlterTopicRequest name: "t", partitions: 2, unset: ["cleanup.policy".to_owned()])) => [ALTER, CONFIGURE];
        Admin.delete_topic(m!(DeleteTopicRequest name: "t")) => [DELETE];
        Admin.trim_topic(m!(TrimTopicRequest name: "t", before: m!(Position at: position::At::Offset(1)))) => [DELETE];
        Admin.compact_topic(m!(CompactTopicRequest name: "t")) => [ALTER];
        Admin.backup(m!(BackupRequest)).then(|_| None) => [ADMIN];

        Transactions.acquire_id(m!(AcquireIdRequest id: "x")) => [TRANSACT];
        Transactions.end_transaction(m!(EndTransactionRequest transaction: scene.transaction.clone())) => [TRANSACT];
        Transactions.release_id(m!(ReleaseIdRequest next: scene.transaction.clone())) => [TRANSACT];
        Transactions.list_transactions(m!(ListTransactionsRequest)) => [];
        Transactions.describe_transaction(m!(DescribeTransactionRequest id: "x")) => [SEE_TXN];
        Transactions.abort_transaction(m!(AbortTransactionRequest id: "x")) => [ABORT];

        Queues.create_queue(m!(CreateQueueRequest name: "g", topic: "t")) => [OVERRULE, READ];
        Queues.list_queues(m!(ListQueuesRequest)) => [];
        Queues.describe_queue(m!(DescribeQueueRequest name: "g")) => [SEE_GROUP, SEE];
        Queues.alter_queue(m!(AlterQueueRequest name: "g")) => [OVERRULE, READ];
        Queues.delete_queue(m!(DeleteQueueRequest name: "g")) => [DELETE_GROUP, SEE];
        Queues.redrive_queue(m!(RedriveQueueRequest name: "g")) => [OVERRULE, READ];
        Queues.receive(m!(ReceiveRequest queue: "g")) => [JOIN, READ];
        Queues.settle(m!(SettleRequest queue: "g")) => [JOIN, READ];

        Accounts.create_user(m!(CreateUserRequest name: "new")) => [ADMIN];
        Accounts.list_users(m!(ListUsersRequest)) => [];
        Accounts.alter_user(m!(AlterUserRequest name: "bob", password: "new".to_owned())) => [ADMIN];
        Accounts.alter_user(m!(AlterUserRequest name: "ann", fetch_rate: 0)) => [ADMIN];
        Accounts.alter_user(m!(AlterUserRequest name: "ann", admin: false)) => [ADMIN];
        Accounts.alter_user(m!(AlterUserRequest name: "ann", password: password_of("ann"))) => [];
        Accounts.delete_user(m!(DeleteUserRequest name: "bob")) => [ADMIN];
        Accounts.create_token(m!(CreateTokenRequest user: "bob")) => [ADMIN];
        Accounts.create_token(m!(CreateTokenRequest user: "ann")) => [];
        Accounts.list_tokens(m!(ListTokensRequest)) => [];
        Accounts.revoke_token(m!(RevokeTokenRequest id: &scene.token_id)) => [ADMIN];
        Accounts.grant(m!(GrantRequest rule: Rule::from(rule_of_bob()))) => [ADMIN];
        Accounts.deny(m!(DenyRequest rule: Rule::from(rule_of_bob()))) => [ADMIN];
        Accounts.list_rules(m!(ListRulesRequest)) => [];
        Accounts.revoke(m!(RevokeRequest rule: Rule::from(rule_of_bob()))) => [ADMIN];

        Groups.commit(commit(None)) => [COMMIT, READ];
        Groups.commit(commit(Some(scene))) => [COMMIT, READ, TRANSACT];
        Groups.get_bookmarks(m!(GetBookmarksRequest group: "g")) => [SEE_GROUP];
        Groups.list_groups(m!(ListGroupsRequest)) => [];
        Groups.describe_group(m!(DescribeGroupRequest group: "g")) => [SEE_GROUP];
        Groups.seek(seek(false)) => [COMMIT, READ];
        Groups.seek(seek(true)) => [OVERRULE, READ];
        Groups.delete_group(m!(DeleteGroupRequest group: "g")) => [DELETE_GROUP, SEE];
        Groups.heartbeat(m!(HeartbeatRequest group: "g", member_id: "m")) => [JOIN];
        Groups.join(m!(JoinRequest group: "g", member_id: "m", topics: ["t".to_owned()])) => [JOIN, READ];
        Groups.leave(m!(LeaveRequest group: "g", member_id: "m")) => [JOIN];
    }
}

#[test]
fn each_call_needs_just_its_rights() {
    let mut scene = Scene::new();
    operations().into_iter().for_each(|operation| scene.check(&operation));
}

#[test]
fn every_call_is_in_the_table() {
    let mut declared = BTreeSet::new();
    for file in
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../proto/tidelog/v1")).unwrap()
    {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        let calls = text.lines().filter_map(|it| it.trim().strip_prefix("rpc ")?.split('(').next());
        declared.extend(calls.map(str::to_lowercase));
    }
    assert_eq!(
        BTreeSet::from_iter(operations().into_iter().map(|it| it.name.replace('_', ""))),
        declared
    );
}
