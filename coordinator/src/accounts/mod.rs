//! Users, their tokens and the access rules (Kafka's ACLs). A broker that has no user is *open*:
//! anyone may do anything without logging in.
//!
//! | Record's key                                  | Record's value       |
//! |-----------------------------------------------|----------------------|
//! | 1, name                                       | A [`User`], or null  |
//! | 2, id                                         | A [`Token`], or null |
//! | 3, user, 0, right, 0, resource, 0, pattern    | Empty, or null       |
//! | 4, and the same, for a rule that denies       | Empty, or null       |
//!
//! A rule may name a user who does not exist yet, or [`Rule::EVERY_USER`].
//!
//! A clone of [`Accounts`] shares its users, tokens and rules with the original, so the broker can
//! afford to publish a new clone after each change.

mod rules;
mod secret;
#[cfg(test)]
mod tests;
mod token;
mod user;

use std::collections::BTreeMap;
use std::sync::Arc;

use tidelog_protocol::{ErrorKind, Resource, Result, Right, Rule};

pub use rules::Decision;
pub use secret::{Hash, Mismatch, Verifier, is_same};
pub use token::{NewToken, Token, id_in};
pub use user::{User, UserChange};

use crate::catalog::not_found;
use crate::state::{Changes, Replay, Unreadable, decode, set};
use rules::{Rules, check_rule, decide};

const KIND_USER: u8 = 1;
const KIND_TOKEN: u8 = 2;
const KIND_ALLOW: u8 = 3;
const KIND_DENY: u8 = 4;

const MAX_RULES: usize = 100_000;

#[derive(Clone, Default)]
pub struct Accounts {
    users: BTreeMap<Arc<str>, Arc<User>>,
    tokens: BTreeMap<Arc<str>, Arc<Token>>,
    /// The rules of each user name that has any.
    rules: BTreeMap<Arc<str>, Arc<Rules>>,
    rule_count: usize,
}

impl Accounts {
    pub fn is_open(&self) -> bool {
        self.users.is_empty()
    }

    pub fn user(&self, name: &str) -> Option<&User> {
        self.users.get(name).map(Arc::as_ref)
    }

    /// Like [`Accounts::user`], but an unknown name is an error.
    pub fn existing(&self, name: &str) -> Result<&User> {
        let known = self.users().map(|it| &it.name);
        self.user(name).ok_or_else(|| not_found(ErrorKind::UserNotFound, "user", name, known))
    }

    pub fn users(&self) -> impl Iterator<Item = &User> {
        self.users.values().map(Arc::as_ref)
    }

    /// The verifier that a login is checked against when `name` is not a user or has no password.
    /// Its salt is derived from a key of the first admin's, so that it stays the same across
    /// restarts, as a real salt does.
    pub fn dummy_verifier(&self, hash: Hash, name: &str) -> Verifier {
        let admins = self.users().filter(|it| it.is_admin);
        let secret = admins.flat_map(|it| &it.verifiers).next();
        secret.unwrap_or(&Verifier::default()).derive_dummy(hash, name)
    }

    pub fn token(&self, id: &str) -> Option<&Token> {
        self.tokens.get(id).map(Arc::as_ref)
    }

    pub fn tokens(&self) -> impl Iterator<Item = &Token> {
        self.tokens.values().map(Arc::as_ref)
    }

    pub fn rules_of(&self, user: &str) -> Vec<Rule> {
        self.rules.get(user).map(|rules| rules.list(user)).unwrap_or_default()
    }

    /// The user names that have rules, in order.
    pub fn names_with_rules(&self) -> impl Iterator<Item = &str> {
        self.rules.keys().map(Arc::as_ref)
    }

    /// Decides a request by the user's own rules and the rules for every user. An admin may do
    /// anything.
    pub fn decide(&self, user: &User, right: Right, resource: Resource, name: &str) -> Decision {
        if user.is_admin {
            return Decision::Allowed;
        }
        let rules = [&*user.name, Rule::EVERY_USER].into_iter().filter_map(|it| self.rules.get(it));
        decide(right, resource, rules.flat_map(|it| it.matching(resource, name)))
    }

    pub fn allows(&self, user: &User, right: Right, resource: Resource, name: &str) -> bool {
        self.decide(user, right, resource, name) == Decision::Allowed
    }

    fn has(&self, rule: &Rule) -> bool {
        self.rules.get(&*rule.user).is_some_and(|rules| rules.has(rule))
    }

    /// Adds a rule for a user who exists, so that a mistyped name is noticed.
    pub fn grant(&self, rule: Rule, changes: &mut Changes) -> Result<()> {
        check_rule(&rule)?;
        if rule.user != Rule::EVERY_USER {
            self.existing(&rule.user)?;
        }
        self.add_rule(rule, changes)
    }

    /// Adds a rule for a user who need not exist yet.
    pub fn add_rule(&self, rule: Rule, changes: &mut Changes) -> Result<()> {
        check_rule(&rule)?;
        if rule.user != Rule::EVERY_USER {
            user::check_name(&rule.user)?;
        }
        if rule.deny && self.is_open() {
            return Err(ErrorKind::InvalidArgument.because(
                "a broker without users lets anyone do anything, so no rule can deny; make the \
                 first with `tidelog user create NAME --admin`",
            ));
        }
        if self.rule_count >= MAX_RULES && !self.has(&rule) {
            let why = format!("a broker has at most {MAX_RULES} rules");
            return Err(ErrorKind::LimitReached.because(why));
        }
        changes.put(&Key::Rule(rule).encode(), &());
        Ok(())
    }

    pub fn revoke(&self, rule: Rule, changes: &mut Changes) -> Result<()> {
        check_rule(&rule)?;
        if !self.has(&rule) {
            return Err(ErrorKind::RuleNotFound.because(format!(
                "there is no rule {rule}; one is revoked just as `tidelog acl list` shows it"
            )));
        }
        changes.delete(&Key::Rule(rule).encode());
        Ok(())
    }
}

impl Replay for Accounts {
    fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Unreadable> {
        match Key::parse(key).ok_or_else(|| Unreadable::because("an unknown key"))? {
            Key::User(name) => _ = set(&mut self.users, name.into(), decode(value)?.map(Arc::new)),
            Key::Token(id) => _ = set(&mut self.tokens, id.into(), decode(value)?.map(Arc::new)),
            Key::Rule(rule) => {
                self.rule_count -= usize::from(self.has(&rule));
                self.rule_count += usize::from(value.is_some());
                let rules = Arc::make_mut(self.rules.entry(rule.user.as_str().into()).or_default());
                rules.set(&rule, value.is_some());
                if rules.is_empty() {
                    self.rules.remove(&*rule.user);
                }
            }
        }
        Ok(())
    }
}

/// The key of a record in the accounts' log.
enum Key<'a> {
    User(&'a str),
    Token(&'a str),
    Rule(Rule),
}

impl Key<'_> {
    fn encode(&self) -> Vec<u8> {
        let (kind, text) = match self {
            Key::User(name) => (KIND_USER, name.to_string()),
            Key::Token(id) => (KIND_TOKEN, id.to_string()),
            Key::Rule(Rule { user, right, resource, pattern, deny, .. }) => {
                let kind = if *deny { KIND_DENY } else { KIND_ALLOW };
                (kind, [user, right.as_str(), resource.as_str(), pattern].join("\0"))
            }
        };
        [&[kind], text.as_bytes()].concat()
    }

    fn parse(key: &[u8]) -> Option<Key<'_>> {
        let (kind, text) = key.split_first()?;
        let parts: Vec<_> = str::from_utf8(text).ok()?.split('\0').collect();
        match (*kind, &parts[..]) {
            (KIND_USER, [name]) => Some(Key::User(name)),
            (KIND_TOKEN, [id]) => Some(Key::Token(id)),
            (KIND_ALLOW | KIND_DENY, [user, right, resource, pattern]) => {
                let rule = Rule::new(*user, right.parse().ok()?, resource.parse().ok()?, *pattern);
                Some(Key::Rule(rule.with_deny(*kind == KIND_DENY)))
            }
            _ => None,
        }
    }
}
