//! The broker as one caller may use it, which is a listener's only way to the services.
//!
//! An [`Access`] stands for one caller. Its methods check a right, and return a handle whose type says
//! what has been allowed, so no listener can skip a check:
//!
//! | Method                  | Right                      | Handle                |
//! |-------------------------|----------------------------|-----------------------|
//! | [`Access::topic`]       | `describe` on a topic      | [`Topic`](crate::Topic) |
//! | [`Access::write`]       | `write` on a topic         | [`TopicWriter`]       |
//! | [`Access::read`]        | `read` on a topic          | [`TopicReader`]       |
//! | [`Access::group`]       | `describe` on a group      | [`GroupView`]         |
//! | [`Access::member_of`]   | `read` on a group          | [`Membership`]        |
//! | [`Access::commit_to`]   | `write` on a group         | [`BookmarkWriter`]    |
//! | [`Access::transaction`] | `write` on a transactional id | [`TransactionHandle`] |
//!
//! An operator's changes each need a right of their own and a line in the audit log, so they are
//! methods of `Access` itself.
//!
//! A handle lives for one request, and each check uses the accounts as they are at that moment. That is
//! how a change of rights reaches streams that are already open. A refusal is the same whether or not
//! the thing exists, and lists leave out what the caller may not see.

mod accounts;
mod attempts;
mod audit;
mod backup;
mod cluster;
mod commits;
mod groups;
mod login;
mod membership;
mod nodes;
mod queues;
mod quota;
mod read;
mod sessions;
mod status;
mod topics;
mod transactions;
mod write;

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidelog_config::Settings;
use tidelog_coordinator::accounts::{Accounts, Decision, User};
use tidelog_protocol::{Error, ErrorKind, Resource, Result, Right, Timestamp};
use tokio::sync::Semaphore;

pub use crate::partitions::Acknowledgement;
pub use accounts::encode_rule;
pub use backup::Backup;
pub use cluster::{ClusterView, Coordinator, ForwardedCaller};
pub use commits::BookmarkWriter;
pub use groups::{DeletedGroup, GroupSummary, GroupView};
pub use login::Credentials;
pub use membership::{Assignment, Awaited, Grant, HeartbeatReply, MemberRef, Membership};
pub use nodes::Election;
pub use queues::Received;
pub use quota::Direction;
pub use read::TopicReader;
pub use sessions::SESSION_LIFETIME;
pub use status::{Outage, Status};
pub use transactions::TransactionHandle;
pub use write::{AppendOptions, Encoder, TopicWriter, Written};

use crate::broker::Broker;
use crate::commit::PendingCommit;
use crate::meters::{Listener, Meters};
use attempts::Attempts;
use audit::Audit;
use login::Login;
use quota::Quotas;
use sessions::Sessions;

/// What all callers share: the broker, the audit log, and the state of logins and quotas.
pub struct AccessControl {
    broker: Arc<Broker>,
    audit: Arc<Audit>,
    attempts: Attempts,
    quotas: Quotas,
    sessions: Sessions,
    backups: Arc<Semaphore>,
    certificate_error: Mutex<Option<String>>,
}

/// The broker as one caller may use it. Clones are cheap.
#[derive(Clone)]
pub struct Access(Arc<Principal>);

struct Principal {
    control: Arc<AccessControl>,
    origin: Origin,
    login: Option<Login>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Origin {
    pub listener: Listener,
    pub address: SocketAddr,
}

impl AccessControl {
    pub fn new(broker: Arc<Broker>) -> std::io::Result<Arc<AccessControl>> {
        Ok(Arc::new(AccessControl {
            audit: Audit::open(&broker)?,
            attempts: Attempts::new(),
            quotas: Quotas::default(),
            sessions: Sessions::new(),
            certificate_error: Mutex::default(),
            backups: Arc::new(Semaphore::new(1)),
            broker,
        }))
    }

    pub fn settings(&self) -> &Settings {
        &self.broker.settings
    }

    pub fn meters(&self) -> &Arc<Meters> {
        &self.broker.meters
    }

    /// The system's time, which unlike the broker's own can go back.
    pub fn time_of_day(&self) -> Timestamp {
        self.broker.env().clock.now()
    }

    /// Whether the broker has no user, so that anyone may do anything.
    pub fn is_open(&self) -> bool {
        self.broker.accounts.with(Accounts::is_open)
    }

    /// The access of a caller who has not logged in.
    pub fn stranger(self: &Arc<AccessControl>, origin: Origin) -> Access {
        Access(Arc::new(Principal { control: self.clone(), origin, login: None }))
    }
}

impl Access {
    fn control(&self) -> &AccessControl {
        &self.0.control
    }

    fn broker(&self) -> &Broker {
        &self.control().broker
    }

    pub fn settings(&self) -> &Settings {
        self.control().settings()
    }

    pub fn now(&self) -> Timestamp {
        self.broker().now()
    }

    pub fn address(&self) -> SocketAddr {
        self.0.origin.address
    }

    pub fn user_name(&self) -> Option<&str> {
        self.0.login.as_ref().map(|login| &*login.user)
    }

    /// Calls `work` on a thread that may block. It runs to its end even if the future is dropped.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Access) -> T + Send + 'static,
    ) -> T {
        let this = self.clone();
        crate::threads::run(move || work(&this)).await
    }

    /// Like [`Access::run`], for work that also waits for commits. It keeps no thread while it does.
    pub async fn run_async<F>(&self, work: impl FnOnce(Access) -> F) -> F::Output
    where
        F: Future<Output: Send> + Send + 'static,
    {
        crate::threads::run_async(work(self.clone())).await
    }

    /// Returns a future that ends at the first change to the accounts after this call.
    pub fn rights_changed(&self) -> impl Future<Output = ()> + use<> {
        self.broker().accounts.next_change()
    }

    /// Gives `look` the caller's user, or none on an open broker.
    fn with_user<T>(&self, look: impl FnOnce(&Accounts, Option<&User>) -> T) -> Result<T> {
        self.broker().accounts.with(|accounts| {
            let user = match &self.0.login {
                _ if accounts.is_open() => None,
                Some(login) => Some(login.user_in(accounts, || self.now())?),
                None => return Err(login::needed()),
            };
            Ok(look(accounts, user))
        })
    }

    /// Fails unless the caller has a login that is still valid, or the broker needs none.
    pub fn check_login(&self) -> Result<()> {
        self.check_lease().and_then(|()| self.with_user(|_, _| ()))
    }

    /// A node that is cut off would not learn that a login has been revoked, so it refuses every request
    /// that has one. What a request may see is decided without this, or a list could come back short.
    fn check_lease(&self) -> Result<()> {
        let cluster = self.broker().cluster().filter(|_| self.0.login.is_some());
        cluster.map_or(Ok(()), |cluster| cluster.check_in_touch())
    }

    fn decide(&self, right: Right, resource: Resource, name: &str) -> Result<Decision> {
        self.with_user(|accounts, user| {
            user.map_or(Decision::Allowed, |it| accounts.decide(it, right, resource, name))
        })
    }

    /// Whether the caller has the right. Unlike [`Access::require`], this leaves no line in the audit log.
    pub fn may(&self, right: Right, resource: Resource, name: &str) -> bool {
        self.decide(right, resource, name) == Ok(Decision::Allowed)
    }

    fn sees(&self, resource: Resource, name: &str) -> bool {
        self.may(Right::Describe, resource, name)
    }

    pub fn is_admin(&self) -> bool {
        self.may(Right::Admin, Resource::Broker, "")
    }

    /// Fails unless the caller has the right, and writes a refusal in the audit log.
    pub fn require(&self, right: Right, resource: Resource, name: &str) -> Result<()> {
        let decision =
            self.screen(self.check_lease().and_then(|()| self.decide(right, resource, name)))?;
        if decision == Decision::Allowed {
            return Ok(());
        }
        let user = self.user_name().unwrap_or_default();
        let (right, noun, name) = (right.as_str(), resource.as_str(), audit::clip(name));
        let why = match resource {
            Resource::Broker => format!("only an admin may do that, and user {user:?} is none"),
            _ if decision == Decision::Denied => format!(
                "a rule denies user {user:?} the right `{right}` on {noun} {name:?}; see `tidelog \
                 acl list`"
            ),
            _ if right == Right::Describe.as_str() => format!(
                "user {user:?} has no right on {noun} {name:?}, if there is one; an admin can \
                 grant one with `tidelog acl grant`"
            ),
            _ => format!(
                "user {user:?} lacks the right `{right}` on {noun} {name:?}; an admin can grant \
                 it with `tidelog acl grant`"
            ),
        };
        self.audit_refusal(right, noun, name);
        self.screen(Err(ErrorKind::PermissionDenied { on: resource }.because(why)))
    }

    pub fn require_admin(&self) -> Result<()> {
        self.require(Right::Admin, Resource::Broker, "")
    }

    /// Prepares an outcome for the caller. Every error on its way to a caller goes through here.
    fn screen<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| self.screen_error(error))
    }

    fn screen_pending<T>(&self, pending: PendingCommit<T>) -> PendingCommit<T> {
        pending.map_outcome(|outcome| self.screen(outcome))
    }

    /// Counts an error, and keeps it from suggesting a name that the caller may not see.
    fn screen_error(&self, error: Error) -> Error {
        self.control().meters().count_error(error.kind());
        let resource = match error.kind() {
            ErrorKind::TopicNotFound => Resource::Topic,
            ErrorKind::GroupNotFound | ErrorKind::QueueNotFound => Resource::Group,
            ErrorKind::TransactionNotFound => Resource::Transaction,
            // Only an admin is told any other kind of name, such as a user's.
            _ if error.suggestion().is_some() => Resource::Broker,
            _ => return error,
        };
        let is_visible = error.suggestion().is_some_and(|name| self.sees(resource, name));
        // General advice goes too. Otherwise its absence would tell that a hidden name is similar.
        if is_visible || self.is_admin() { error } else { error.without_advice() }
    }

    /// Writes the outcome of a change in the audit log, and returns it. This blocks.
    fn audited<T>(&self, event: &str, details: Value, outcome: Result<T>) -> Result<T> {
        self.audited_unless(false, event, details, outcome)
    }

    /// Like [`Access::audited`], but a dry run is left out of the audit log.
    fn audited_unless<T>(
        &self,
        dry_run: bool,
        event: &str,
        details: Value,
        outcome: Result<T>,
    ) -> Result<T> {
        let outcome = self.screen(outcome);
        if !dry_run {
            self.audit_change(event, details, outcome.as_ref().err());
        }
        outcome
    }
}
