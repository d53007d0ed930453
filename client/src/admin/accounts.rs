//! Users, their tokens, and the rules that say what they may do.

use std::time::Duration;

use tidelog_proto::v1;

use crate::call::{call, required};
use crate::debug::brief_debug;
use crate::{Admin, Result, Rule, Timestamp};

/// Somebody who can log in.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct User {
    /// The user's name.
    pub name: String,
    /// Whether it may do everything.
    pub admin: bool,
    /// Whether the user has a password. A user without one needs a token or a certificate.
    pub has_password: bool,
    /// The most bytes that it may append in a second.
    pub produce_rate: Option<u64>,
    /// The most bytes that it may fetch in a second.
    pub fetch_rate: Option<u64>,
}

/// A user to make.
#[derive(Clone)]
#[must_use]
pub struct NewUser(v1::CreateUserRequest);

/// A change to a user. Whatever the change does not mention stays as it is.
#[derive(Clone, Default)]
#[must_use]
pub struct UserChange(v1::AlterUserRequest);

/// What is known of a token.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Token {
    /// The id by which the token is revoked.
    pub id: String,
    /// The user whose rights the token has.
    pub user: String,
    /// What the token is for.
    pub note: String,
    /// When it was made.
    pub create_time: Timestamp,
    /// When it stops working, if ever.
    pub expire_time: Option<Timestamp>,
}

/// A token to make.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewToken(v1::CreateTokenRequest);

impl NewUser {
    /// A user with no password and no rights.
    pub fn new(name: impl Into<String>) -> NewUser {
        NewUser(v1::CreateUserRequest { name: name.into(), ..Default::default() })
    }

    /// Gives the user a password.
    pub fn password(mut self, password: impl Into<String>) -> NewUser {
        self.0.password = Some(password.into());
        self
    }

    /// Sets whether the user is an admin, who may do everything.
    pub fn admin(mut self, admin: bool) -> NewUser {
        self.0.admin = admin;
        self
    }
}

impl UserChange {
    /// An empty change.
    pub fn new() -> UserChange {
        UserChange::default()
    }

    /// Gives the user a new password, which ends the logins that were made with the old one.
    pub fn password(mut self, password: impl Into<String>) -> UserChange {
        self.0.password = Some(password.into());
        self
    }

    /// Sets whether the user is an admin, who may do everything.
    pub fn admin(mut self, admin: bool) -> UserChange {
        self.0.admin = Some(admin);
        self
    }

    /// Sets or lifts the most bytes that it may append in a second.
    pub fn produce_rate(mut self, bytes: Option<u64>) -> UserChange {
        self.0.produce_rate = Some(bytes.map_or(0, |it| it.max(1)));
        self
    }

    /// Sets or lifts the most bytes that it may fetch in a second.
    pub fn fetch_rate(mut self, bytes: Option<u64>) -> UserChange {
        self.0.fetch_rate = Some(bytes.map_or(0, |it| it.max(1)));
        self
    }
}

impl NewToken {
    /// A token that has this user's rights until it is revoked.
    pub fn new(user: impl Into<String>) -> NewToken {
        NewToken(v1::CreateTokenRequest { user: user.into(), ..Default::default() })
    }

    /// Says what it is for.
    pub fn note(mut self, note: impl Into<String>) -> NewToken {
        self.0.note = note.into();
        self
    }

    /// Makes the token expire after this long.
    pub fn ttl(mut self, ttl: Duration) -> NewToken {
        self.0.ttl_ms = Some(ttl.as_millis().try_into().unwrap_or(u64::MAX));
        self
    }
}

brief_debug!(NewUser, name: 0.name);
brief_debug!(UserChange);

fn decode_user(v1::User { name, admin, has_password, produce_rate, fetch_rate }: v1::User) -> User {
    let limit = |rate| (rate > 0).then_some(rate);
    User {
        name,
        admin,
        has_password,
        produce_rate: limit(produce_rate),
        fetch_rate: limit(fetch_rate),
    }
}

fn decode_token(v1::Token { id, user, note, create_time, expire_time }: v1::Token) -> Token {
    Token {
        id,
        user,
        note,
        create_time: Timestamp(create_time),
        expire_time: expire_time.map(Timestamp),
    }
}

/// These methods are for admins, but any user may see its own account, change its own password and
/// manage its own tokens. A change applies to open streams by the time its method returns.
impl Admin {
    /// Makes a user. The first must be an admin with a password, and from then on a login is needed.
    pub async fn create_user(&self, NewUser(request): NewUser) -> Result<User> {
        required(call!(self.client, Writes, accounts.create_user(request)).await?.user, "user")
            .map(decode_user)
    }

    /// Lists the users, by name.
    pub async fn list_users(&self) -> Result<Vec<User>> {
        let reply = call!(self.client, Reads, accounts.list_users(v1::ListUsersRequest {})).await?;
        Ok(reply.users.into_iter().map(decode_user).collect())
    }

    /// Changes a user's password, quotas or role.
    pub async fn alter_user(&self, name: &str, UserChange(change): UserChange) -> Result<User> {
        let request = v1::AlterUserRequest { name: name.to_owned(), ..change };
        required(call!(self.client, Writes, accounts.alter_user(request)).await?.user, "user")
            .map(decode_user)
    }

    /// Deletes a user, with its grants and tokens.
    pub async fn delete_user(&self, name: &str) -> Result<()> {
        let request = v1::DeleteUserRequest { name: name.to_owned() };
        call!(self.client, Writes, accounts.delete_user(request)).await.map(drop)
    }

    /// Makes a token, and returns it with the text to log in with, which the broker does not keep.
    pub async fn create_token(&self, NewToken(request): NewToken) -> Result<(Token, String)> {
        let reply = call!(self.client, Writes, accounts.create_token(request)).await?;
        Ok((decode_token(required(reply.token, "token")?), reply.text))
    }

    /// Lists the tokens, by id.
    pub async fn list_tokens(&self) -> Result<Vec<Token>> {
        let reply =
            call!(self.client, Reads, accounts.list_tokens(v1::ListTokensRequest {})).await?;
        Ok(reply.tokens.into_iter().map(decode_token).collect())
    }

    /// Revokes the token with this id.
    pub async fn revoke_token(&self, id: &str) -> Result<()> {
        let request = v1::RevokeTokenRequest { id: id.to_owned() };
        call!(self.client, Writes, accounts.revoke_token(request)).await.map(drop)
    }

    /// Adds a rule that denies, unless it exists. Such a rule wins over every rule that allows.
    pub async fn deny(&self, rule: Rule) -> Result<()> {
        let request = v1::DenyRequest { rule: Some(rule.into()) };
        call!(self.client, Overwrites, accounts.deny(request)).await.map(drop)
    }

    /// Adds a rule, unless it exists.
    pub async fn grant(&self, rule: Rule) -> Result<()> {
        if rule.deny {
            // A broker that does not know the field would store the rule as one that allows.
            return self.deny(rule).await;
        }
        let request = v1::GrantRequest { rule: Some(rule.into()) };
        call!(self.client, Overwrites, accounts.grant(request)).await.map(drop)
    }

    /// Lists the rules, by user.
    pub async fn list_rules(&self) -> Result<Vec<Rule>> {
        let reply = call!(self.client, Reads, accounts.list_rules(v1::ListRulesRequest {})).await?;
        reply.rules.into_iter().map(Rule::try_from).collect()
    }

    /// Removes a rule, which must be given exactly as it is listed.
    pub async fn revoke(&self, rule: Rule) -> Result<()> {
        let request = v1::RevokeRequest { rule: Some(rule.into()) };
        call!(self.client, Writes, accounts.revoke(request)).await.map(drop)
    }
}
