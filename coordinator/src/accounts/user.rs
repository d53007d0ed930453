//! Users, and the changes that can be made to them.
//!
//! Once a broker has any user, it always has an admin with a password. A change that would leave it
//! without one is refused.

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
    /// What is stored of the password: at most one verifier for each hash, sorted by hash.
    #[prost(message, repeated, tag = "3")]
    pub verifiers: Vec<Verifier>,
    /// Whether the verifiers were set one hash at a time, as Kafka's API does. If so, each of them
    /// may be for a different password.
    #[prost(bool, tag = "4")]
    pub has_separate_passwords: bool,
    /// Changes whenever the verifiers do, which ends the logins made with the old password. No
    /// version is used twice, even if the user is deleted and created again.
    #[prost(uint64, tag = "5")]
    pub password_version: u64,
    /// The produce quota in bytes a second, or 0 for no limit.
    #[prost(uint64, tag = "6")]
    pub produce_rate: u64,
    /// The fetch quota in bytes a second, or 0 for no limit.
    #[prost(uint64, tag = "7")]
    pub fetch_rate: u64,
}

/// A change to a user. A field that is `None` leaves that property as it is.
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
    // A colon ends the name in HTTP Basic authentication, and `*` means every user in a rule.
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
        let (name, password_version) = (name.to_owned(), changes.version());
        let user = User { name, is_admin, verifiers, password_version, ..User::default() };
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
            (user.verifiers, user.has_separate_passwords) = (verifiers, false);
            user.password_version = changes.version();
        }
        user.is_admin = change.is_admin.unwrap_or(user.is_admin);
        user.produce_rate = change.produce_rate.unwrap_or(user.produce_rate);
        user.fetch_rate = change.fetch_rate.unwrap_or(user.fetch_rate);
        self.store(user, changes)
    }

    /// Sets or removes the verifier for each hash in `new`, as Kafka's AlterUserScramCredentials
    /// does.
    ///
    /// If the user has one password for all hashes, setting any verifier removes that password for
    /// every hash. A user who does not exist is created. A user who loses the last verifier is
    /// deleted, unless the user is an admin or has rules or tokens.
    pub fn set_verifiers(
        &self,
        name: &str,
        new: BTreeMap<Hash, Option<Verifier>>,
        changes: &mut Changes,
    ) -> Result<()> {
        let fresh = || User { name: name.to_owned(), ..User::default() };
        let mut user = self.user(name).map_or_else(fresh, User::clone);
        if new.iter().any(|(hash, it)| it.is_none() && user.verifier(*hash).is_none()) {
            let why = format!("user {name:?} has no such credential");
            return Err(ErrorKind::UserNotFound.because(why));
        }
        if new.values().any(Option::is_some) && !user.has_separate_passwords {
            (user.verifiers, user.has_separate_passwords) = (Vec::new(), true);
        }
        user.verifiers.retain(|it| !new.contains_key(&it.hash()));
        user.verifiers.extend(new.into_values().flatten());
        user.verifiers.sort_by_key(Verifier::hash);
        let is_still_needed = user.is_admin
            || self.rules.contains_key(name)
            || self.tokens().any(|it| it.user == name);
        if user.verifiers.is_empty() && !is_still_needed {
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
        // The user's deny rules stay. Otherwise a rule that allows every user would let in a new
        // user of the same name.
        let grants = self.rules_of(name).into_iter().filter(|it| !it.deny);
        grants.for_each(|it| changes.delete(&Key::Rule(it).encode()));
        Ok(())
    }

    fn store(&self, user: User, changes: &mut Changes) -> Result<User> {
        assert!(
            user.verifiers.is_sorted_by(|a, b| a.hash() < b.hash()),
            "a user has at most one verifier for each hash, in order"
        );
        check_name(&user.name)?;
        if self.users.len() >= MAX_USERS && self.user(&user.name).is_none() {
            let why = format!("a broker has at most {MAX_USERS} users");
            return Err(ErrorKind::LimitReached.because(why));
        }
        if !user.is_admin || user.verifiers.is_empty() {
            self.check_other_admin(&user.name)?;
        }
        changes.put(&Key::User(&user.name).encode(), &user);
        Ok(user)
    }

    /// Fails unless some user other than `name` is an admin with a password.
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
