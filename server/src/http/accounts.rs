//! Managing users, tokens and rules.

use serde::Deserialize;
use serde_json::{Value, json};
use tidelog_broker::access::encode_rule;
use tidelog_config::units::parse_duration;
use tidelog_coordinator::accounts::{NewToken, Token, User, UserChange};
use tidelog_protocol::{Result, Rule};

use super::reply::{Reply, created, done, invalid, json, list};
use super::request::{Caller, Json, Name, Query};

fn encode_user(user: User) -> Value {
    let limit = |rate: u64| (rate > 0).then_some(rate);
    json!({
        "name": user.name,
        "admin": user.is_admin,
        "has_password": !user.verifiers.is_empty(),
        "produce_rate": limit(user.produce_rate),
        "fetch_rate": limit(user.fetch_rate),
    })
}

fn encode_token(Token { id, user, note, create_time, expire_time, .. }: Token) -> Value {
    json!({ "id": id, "user": user, "note": note, "create_time": create_time, "expire_time": expire_time })
}

pub async fn users(caller: Caller) -> Reply {
    caller.call(|access| Ok(list("users", access.users()?.into_iter().map(encode_user)))).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewUser {
    name: String,
    password: Option<String>,
    #[serde(default)]
    admin: bool,
}

pub async fn create_user(caller: Caller, Json(new): Json<NewUser>) -> Reply {
    caller
        .call_async(|access| async move {
            let user = access.create_user(&new.name, new.password.as_deref(), new.admin).await?;
            Ok(created(encode_user(user)))
        })
        .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    password: Option<String>,
    admin: Option<bool>,
    produce_rate: Option<u64>,
    fetch_rate: Option<u64>,
}

pub async fn alter_user(caller: Caller, Name(name): Name, Json(body): Json<Change>) -> Reply {
    let Change { password, admin, produce_rate, fetch_rate } = body;
    let change = UserChange { is_admin: admin, produce_rate, fetch_rate };
    caller
        .call_async(|access| async move {
            Ok(json(encode_user(access.alter_user(&name, password.as_deref(), change).await?)))
        })
        .await
}

pub async fn delete_user(caller: Caller, Name(name): Name) -> Reply {
    caller.call_async(|access| async move { access.delete_user(&name).await.map(done) }).await
}

pub async fn tokens(caller: Caller) -> Reply {
    caller.call(|access| Ok(list("tokens", access.tokens()?.into_iter().map(encode_token)))).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    user: String,
    #[serde(default)]
    note: String,
    ttl: Option<String>,
}

pub async fn create_token(caller: Caller, Json(body): Json<TokenRequest>) -> Reply {
    let TokenRequest { user, note, ttl } = body;
    let ttl = ttl.map(|it| parse_duration(&it)).transpose();
    let ttl = ttl.map_err(|why| invalid(format!("`ttl` cannot be used: {why}")))?;
    caller
        .call_async(|access| async move {
            let (token, text) = access.create_token(NewToken { user, note, ttl }).await?;
            let mut fields = encode_token(token);
            fields["token"] = text.into();
            Ok(created(fields))
        })
        .await
}

pub async fn revoke_token(caller: Caller, Name(id): Name) -> Reply {
    caller.call_async(|access| async move { access.revoke_token(&id).await.map(done) }).await
}

pub async fn rules(caller: Caller) -> Reply {
    caller.call(|access| Ok(list("rules", access.rules()?.iter().map(encode_rule)))).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleFields {
    user: String,
    right: String,
    resource: String,
    pattern: String,
    #[serde(default)]
    deny: bool,
}

impl RuleFields {
    fn decode(self) -> Result<Rule> {
        let rule = Rule::new(self.user, self.right.parse()?, self.resource.parse()?, self.pattern);
        Ok(rule.with_deny(self.deny))
    }
}

pub async fn grant(caller: Caller, Json(rule): Json<RuleFields>) -> Reply {
    caller.call_async(|access| async move { access.grant(rule.decode()?).await.map(done) }).await
}

pub async fn revoke(caller: Caller, Query(rule): Query<RuleFields>) -> Reply {
    caller.call_async(|access| async move { access.revoke(rule.decode()?).await.map(done) }).await
}
