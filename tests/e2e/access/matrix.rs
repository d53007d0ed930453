//! Tries each operation of a listener as a stranger, as a user who lacks one of the rights that it
//! needs or is denied one, as a user who has just those, and as an admin. Each listener has a table of its own.

use std::fmt::Debug;

use tidelog_client::{
    Admin, Client, NewQueue, NewRecord, NewToken, NewTopic, NewUser, Position, Resource, Right,
    Rule, Seek,
};
use tidelog_proto::v1::transactions_client::TransactionsClient;
use tidelog_proto::v1::{AcquireIdRequest, Transaction};
use tokio::runtime::Runtime;

use super::*;

/// A right on the topic `t`, the group `g` or the transactional id `x`; or being an admin.
pub type Need = (Right, Resource);

pub const SEE: Need = (Right::Describe, Resource::Topic);
pub const READ: Need = (Right::Read, Resource::Topic);
pub const WRITE: Need = (Right::Write, Resource::Topic);
pub const CREATE: Need = (Right::Create, Resource::Topic);
pub const DELETE: Need = (Right::Delete, Resource::Topic);
pub const ALTER: Need = (Right::Alter, Resource::Topic);
pub const SEE_SETTINGS: Need = (Right::DescribeConfigs, Resource::Topic);
pub const CONFIGURE: Need = (Right::AlterConfigs, Resource::Topic);
pub const SEE_GROUP: Need = (Right::Describe, Resource::Group);
pub const JOIN: Need = (Right::Read, Resource::Group);
pub const COMMIT: Need = (Right::Write, Resource::Group);
pub const DELETE_GROUP: Need = (Right::Delete, Resource::Group);
pub const OVERRULE: Need = (Right::Admin, Resource::Group);
pub const SEE_TXN: Need = (Right::Describe, Resource::Transaction);
pub const TRANSACT: Need = (Right::Write, Resource::Transaction);
pub const ABORT: Need = (Right::Admin, Resource::Transaction);
pub const ADMIN: Need = (Right::Admin, Resource::Broker);

#[derive(Debug, PartialEq)]
pub enum Verdict {
    NeedsLogin,
    Denied,
    /// Its outcome, which for a few is a failure that an admin meets too.
    Allowed(String),
}

/// A broker with the users `ann` and `bob`, a token and a rule of `bob`'s, the compacted topic `t` with
/// a record, the group `g` with a bookmark, the queue `g`, and the transactional id `x`.
pub struct Scene {
    pub broker: Broker,
    pub runtime: Runtime,
    client: Client,
    pub token_id: String,
    pub transaction: Transaction,
}

pub struct Operation<'a> {
    pub name: String,
    pub needs: &'a [Need],
    /// As this user, or as a stranger.
    pub attempt: Attempt<'a>,
}

type Attempt<'a> = Box<dyn Fn(&Scene, Option<&str>) -> Verdict + 'a>;

impl Verdict {
    pub fn allowed(outcome: impl Debug) -> Verdict {
        Verdict::Allowed(format!("{outcome:?}"))
    }
}

pub fn rule_of_bob() -> Rule {
    Rule::new("bob", Right::Read, Resource::Topic, "t")
}

fn rule((right, resource): Need, suffix: &str) -> Rule {
    let name = match resource {
        Resource::Topic => "t",
        Resource::Group => "g",
        _ => "x",
    };
    Rule::new("ann", right, resource, format!("{name}{suffix}"))
}

/// As much as a user can have and still lack `missing`: every right that does not give it, and all
/// of them on longer names.
fn all_but(missing @ (wanted, resource): Need) -> Vec<Rule> {
    let gives = |right| {
        right == wanted
            || right == Right::Admin
            || wanted == Right::Describe
            || (missing, right) == (COMMIT, Right::Read)
            || (missing == SEE_SETTINGS && [Right::Read, Right::AlterConfigs].contains(&right))
    };
    let mut rules = Vec::new();
    for &other in Resource::NAMED {
        if other != resource {
            rules.push(rule((Right::Admin, other), ""));
            continue;
        }
        rules.push(rule((Right::Admin, other), "2*"));
        rules.extend(Right::ALL.iter().filter(|it| !gives(**it)).map(|it| rule((*it, other), "")));
    }
    rules
}

impl Scene {
    pub fn new() -> Scene {
        let (broker, runtime) = (locked(&[]), Runtime::new().unwrap());
        let client =
            Client::builder(broker.address().to_string()).password("root", &password_of("root"));
        let client = runtime.block_on(client.connect()).unwrap();
        Scene {
            broker,
            runtime,
            client,
            token_id: String::new(),
            transaction: Transaction::default(),
        }
    }

    /// Puts everything back, and leaves `ann` just these rules.
    fn reset(&mut self, rules: Vec<Rule>, has_topic: bool) {
        let admin = self.client.admin();
        (self.token_id, self.transaction) = self.runtime.block_on(async {
            let token_id = reset_accounts(&admin, rules).await;
            let mut transactions = TransactionsClient::with_interceptor(
                super::grpc::channel(self),
                super::grpc::login(Some("root")),
            );
            let acquired =
                transactions.acquire_id(AcquireIdRequest { id: "x".into(), timeout_ms: 0 }).await;
            let _ = admin.delete_queue("g").await;
            let _ = admin.delete_topic("t").await;
            if has_topic {
                self.stock(&admin).await;
            }
            (token_id, acquired.unwrap().into_inner().next.unwrap())
        });
    }

    async fn stock(&self, admin: &Admin) {
        admin
            .create_topic(NewTopic::new("t").set("cleanup.policy", "compact,delete"))
            .await
            .unwrap();
        let producer = self.client.producer();
        producer.send(NewRecord::new("t").key("k").value("v")).await.unwrap();
        producer.close().await.unwrap();
        admin.seek_group("g", "t", Seek::to(Position::Start).force(true)).await.unwrap();
        admin.create_queue(NewQueue::new("g", "t")).await.unwrap();
    }

    pub fn check(&mut self, Operation { name, needs, attempt }: &Operation) {
        let mut verdict = |user, mut rules: Vec<Rule>| {
            // The rights on a queue's dead letters have a test of their own.
            rules.push(Rule::new("ann", Right::Admin, Resource::Topic, "dlq.g"));
            self.reset(rules, !needs.contains(&CREATE));
            attempt(self, user)
        };
        assert_eq!(verdict(None, Vec::new()), Verdict::NeedsLogin, "{name}, as a stranger");
        for &need in *needs {
            assert_eq!(
                verdict(Some("ann"), all_but(need)),
                Verdict::Denied,
                "{name}, without {need:?}"
            );
            if need != ADMIN {
                let everything =
                    Resource::NAMED.iter().map(|it| Rule::new("ann", Right::Admin, *it, "*"));
                let rules = everything.chain([rule(need, "").with_deny(true)]).collect();
                assert_eq!(verdict(Some("ann"), rules), Verdict::Denied, "{name}, denied {need:?}");
            }
        }
        let expected = verdict(Some("root"), Vec::new());
        assert!(matches!(expected, Verdict::Allowed(_)), "{name}, as an admin: {expected:?}");
        if !needs.contains(&ADMIN) {
            let rules = needs.iter().map(|need| rule(*need, "")).collect();
            assert_eq!(verdict(Some("ann"), rules), expected, "{name}, with {needs:?}");
        }
    }
}

/// Returns the id of a token of `bob`'s.
async fn reset_accounts(admin: &Admin, rules: Vec<Rule>) -> String {
    for name in ["bob", "new"] {
        let _ = admin.delete_user(name).await;
    }
    for rule in admin.list_rules().await.unwrap() {
        admin.revoke(rule).await.unwrap();
    }
    admin.create_user(NewUser::new("bob")).await.unwrap();
    for rule in rules.into_iter().chain([rule_of_bob()]) {
        admin.grant(rule).await.unwrap();
    }
    admin.create_token(NewToken::new("bob")).await.unwrap().0.id
}
