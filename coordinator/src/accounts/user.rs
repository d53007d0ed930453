//! Users, and the changes that can be made to them. There is always an admin, once there is anyone.

use std::collections::BTreeMap;

use tidelog_protocol::{ErrorKind, Result};

use super::{Accounts, Hash, Key, Verifier};
use crate::catalog::check_label;
use crate::state::Changes;

const MAX_USERS: usize = 10_000;

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct User {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bool, tag = "2")]
    pub is_admin: bool,
    /// At most one for each hash, in order.
    #[prost(message, repeated, tag = "3")]
    pub verifiers: Vec<Verifier>,
    /// Whether they were given one by one, as Kafka does, and so may be of different passwords.
    #[prost(bool, tag = "4")]
    pub are_separate: bool,
    /// Changes with them, and is never used again.
    #[prost(uint64, tag = "5")]
    pub password_version: u64,
    /// Bytes a second, or 0 for any number.
    #[prost(uint64, tag = "6")]
    pub produce_rate: u64,
    #[prost(uint64, tag = "7")]
    pub fetch_rate: u64,
}

/// What is `None` stays as it is.
#[derive(Clone, Copy, Default)]
pub struct UserChange {
    pub is_admin: Option<bool>,
    pub produce_rate: Option<u64>,
    pub fetch_rate: Option<u64>,
}

impl User {
    pub fn verifier(&self, hash: Hash) -> Option<&Verifier> {
        self.verifiers.iter().find(|it| it.hash() == hash)
    }
}

pub(super) fn check_name(name: &str) -> Result<()> {
    check_label("a user's name", name)?;
    // The first would end the name in HTTP's logins, and the second is every user in a rule.
    if name.contains(':') || name == "*" {
        return Err(ErrorKind::InvalidArgument.because("a user's name has no colon, and is not *"));
    }
    Ok(())
}

impl Accounts {
    pub fn create_user(
        &self,
        name: &str,
        is_admin: bool,
        verifiers: Vec<Verifier>,
        changes: &mut Changes,
    ) -> Result<User> {
        if self.user(name).is_some() {
            return Err(ErrorKind::UserExists.because(format!("user {name:?} exists")));
        }
        let password_version = changes.version();
        let user = User {
            name: name.to_owned(),
            is_admin,
            verifiers,
            password_version,
            ..User::default()
        };
        self.store(user, changes)
    }

    pub fn alter_user(
        &self,
        name: &str,
        password: Option<Vec<Verifier>>,
        change: UserChange,
        changes: &mut Changes,
    ) -> Result<User> {
        let mut user = self.existing(name)?.clone();
        if let Some(verifiers) = password {
            (user.verifiers, user.are_separate) = (verifiers, false);
            user.password_version = changes.version();
        }
        user.is_admin = change.is_admin.unwrap_or(user.is_admin);
        user.produce_rate = change.produce_rate.unwrap_or(user.produce_rate);
        user.fetch_rate = change.fetch_rate.unwrap_or(user.fetch_rate);
        self.store(user, changes)
    }

    /// Sets or removes the password for each of some hashes. A password that was set whole is replaced
    /// whole. The user is made if need be, and goes with its last password if nothing else is left of it.
    pub fn set_verifiers(
        &self,
        name: &str,
        new: BTreeMap<Hash, Option<Verifier>>,
        changes: &mut Changes,
    ) -> Result<()> {
        let fresh = || User { name: name.to_owned(), ..User::default() };
        let mut user = self.user(name).map_or_else(fresh, User::clone);
        if new.iter().any(|(hash, it)| it.is_none() && user.verifier(*hash).is_none()) {
            return Err(
                ErrorKind::UserNotFound.because(format!("user {name:?} has no such credential"))
            );
        }
        if new.values().any(Option::is_some) && !std::mem::replace(&mut user.are_separate, true) {
            user.verifiers.clear();
        }
        user.verifiers.retain(|it| !new.contains_key(&it.hash()));
        user.verifiers.extend(new.into_values().flatten());
        user.verifiers.sort_by_key(Verifier::hash);
        let has_more = user.is_admin
            || self.rules.contains_key(name)
            || self.tokens().any(|it| it.user == name);
        if user.verifiers.is_empty() && !has_more {
            return self.delete_user(name, changes);
        }
        self.store(User { password_version: changes.version(), ..user }, changes).map(drop)
    }

    pub fn delete_user(&self, name: &str, changes: &mut Changes) -> Result<()> {
        self.existing(name)?;
        self.check_other_admin(name)?;
        changes.delete(&Key::User(name).encode());
        let tokens = self.tokens().filter(|it| it.user == name);
        tokens.for_each(|it| changes.delete(&Key::Token(&it.id).encode()));
        // Its denials stay, or a rule for every user would let a new user of this name in.
        let grants = self.rules_of(name).into_iter().filter(|it| !it.deny);
        grants.for_each(|it| changes.delete(&Key::Rule(it).encode()));
        Ok(())
    }

    fn store(&self, user: User, changes: &mut Changes) -> Result<User> {
        check_name(&user.name)?;
        if self.users.len() >= MAX_USERS && self.user(&user.name).is_none() {
            return Err(
                ErrorKind::LimitReached.because(format!("a broker has at most {MAX_USERS} users"))
            );
        }
        if !user.is_admin || user.verifiers.is_empty() {
            self.check_other_admin(&user.name)?;
        }
        changes.put(&Key::User(&user.name).encode(), &user);
        Ok(user)
    }

    fn check_other_admin(&self, name: &str) -> Result<()> {
        if self.users().any(|it| it.name != name && it.is_admin && !it.verifiers.is_empty()) {
            return Ok(());
        }
        Err(ErrorKind::InvalidArgument.because(match self.user(name) {
            Some(user) if user.is_admin => format!(
                "user {name:?} is the last admin with a password, and nobody could manage the broker \
                 without one; make another first"
            ),
            _ => "the first user must be an admin with a password: `tidelog user create NAME --admin`".to_owned(),
        }))
    }
}
