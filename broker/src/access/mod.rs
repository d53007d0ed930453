//! The one API that listeners call: the broker, as one caller may use it.
//!
//! A listener never holds the [`Broker`], so no call can miss its check. Each goes by the accounts as
//! they are at that moment, which is how a change reaches streams that are open. A refusal is the same
//! whether or not the thing exists, and lists leave out what the caller may not see.

mod accounts;
mod attempts;
mod audit;
mod groups;
mod login;
mod overview;
mod quota;
mod records;
mod sessions;
mod topics;
mod transactions;

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tidelog_config::Settings;
use tidelog_protocol::{Error, ErrorKind, Resource, Result, Right, Timestamp};
use tokio::sync::Semaphore;

pub use accounts::encode_rule;
pub use login::Credentials;
pub use overview::Backup;
pub use quota::Direction;
pub use records::{Writing, Written};
pub use sessions::SESSION_LIFETIME;

use crate::broker::Broker;
use tidelog_coordinator::accounts::{Accounts, Decision, User};

use crate::meters::{Listener, Meters};
use attempts::Attempts;
use audit::Audit;
use login::Login;
use quota::Quotas;
use sessions::Sessions;

/// What all callers share.
pub struct Guard {
    broker: Arc<Broker>,
    audit: Arc<Audit>,
    attempts: Attempts,
    quotas: Quotas,
    sessions: Sessions,
    backups: Arc<Semaphore>,
    certificate_error: Mutex<Option<String>>,
}

/// Clones are cheap.
#[derive(Clone)]
pub struct Access(Arc<Visitor>);

struct Visitor {
    guard: Arc<Guard>,
    origin: Origin,
    login: Option<Login>,
}

#[derive(Clone, Copy)]
pub struct Origin {
    pub listener: Listener,
    pub address: SocketAddr,
}

impl Guard {
    pub fn new(broker: Arc<Broker>) -> std::io::Result<Arc<Guard>> {
        Ok(Arc::new(Guard {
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
        self.broker.meters()
    }

    /// The system's time, which unlike the broker's own can go back.
    pub fn time_of_day(&self) -> Timestamp {
        self.broker.env().clock.now()
    }

    /// Whether it has no user, so that anyone may do anything.
    pub fn is_open(&self) -> bool {
        self.broker.with_accounts(Accounts::is_open)
    }

    /// Somebody who has not logged in.
    pub fn stranger(self: &Arc<Guard>, origin: Origin) -> Access {
        Access(Arc::new(Visitor { guard: self.clone(), origin, login: None }))
    }
}

impl Access {
    fn guard(&self) -> &Guard {
        &self.0.guard
    }

    fn broker(&self) -> &Broker {
        &self.guard().broker
    }

    pub fn settings(&self) -> &Settings {
        self.guard().settings()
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
        crate::broker::lanes::run(move || work(&this)).await
    }

    /// Ends at the first change to the accounts after this call.
    pub fn rights_changed(&self) -> impl Future<Output = ()> + use<> {
        let mut changes = self.broker().watch_accounts();
        async move { drop(changes.changed().await) }
    }

    /// Gives `look` the caller's user, or none on an open broker.
    fn with_user<T>(&self, look: impl FnOnce(&Accounts, Option<&User>) -> T) -> Result<T> {
        self.broker().with_accounts(|accounts| {
            let user = match &self.0.login {
                _ if accounts.is_open() => None,
                Some(login) => Some(login.user_in(accounts, || self.now())?),
                None => return Err(login::needed()),
            };
            Ok(look(accounts, user))
        })
    }

    /// Fails unless the caller has a login that holds, or needs none.
    pub fn check_login(&self) -> Result<()> {
        self.with_user(|_, _| ())
    }

    fn decide(&self, right: Right, resource: Resource, name: &str) -> Result<Decision> {
        self.with_user(|accounts, user| {
            user.map_or(Decision::Allowed, |it| accounts.decide(it, right, resource, name))
        })
    }

    /// Only asks, so it leaves no trace.
    pub fn may(&self, right: Right, resource: Resource, name: &str) -> bool {
        self.decide(right, resource, name) == Ok(Decision::Allowed)
    }

    fn sees(&self, resource: Resource, name: &str) -> bool {
        self.may(Right::Describe, resource, name)
    }

    pub fn is_admin(&self) -> bool {
        self.may(Right::Admin, Resource::Broker, "")
    }

    /// The check behind every call.
    pub fn require(&self, right: Right, resource: Resource, name: &str) -> Result<()> {
        let decision = self.screen(self.decide(right, resource, name))?;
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

    /// Counts a failure, and keeps it from suggesting a name that the caller may not see.
    fn screen<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| {
            self.guard().meters().count_error(error.kind());
            self.redact(error)
        })
    }

    fn redact(&self, error: Error) -> Error {
        let resource = match error.kind() {
            ErrorKind::TopicNotFound => Resource::Topic,
            ErrorKind::GroupNotFound => Resource::Group,
            ErrorKind::TransactionNotFound => Resource::Transaction,
            // Only an admin is told any other kind of name, such as a user's.
            _ if error.suggestion().is_some() => Resource::Broker,
            _ => return error,
        };
        let is_visible = error.suggestion().is_some_and(|name| self.sees(resource, name));
        // General advice goes too. Otherwise its absence would tell that a hidden name is similar.
        if is_visible || self.is_admin() { error } else { error.without_advice() }
    }

    /// Makes a change whose right has been checked, and writes it in the audit log. This blocks.
    fn change<T>(
        &self,
        event: &str,
        details: Value,
        change: impl FnOnce(&Broker) -> Result<T>,
    ) -> Result<T> {
        let outcome = self.screen(change(self.broker()));
        self.audit_change(event, details, outcome.as_ref().err());
        outcome
    }

    /// The same, unless it is only a trial.
    fn change_unless<T>(
        &self,
        dry_run: bool,
        event: &str,
        details: Value,
        change: impl FnOnce(&Broker) -> Result<T>,
    ) -> Result<T> {
        if dry_run {
            self.screen(change(self.broker()))
        } else {
            self.change(event, details, change)
        }
    }
}
