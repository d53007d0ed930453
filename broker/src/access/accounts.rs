//! Managing users, tokens and rules.
//!
//! An admin may see and change all of them. Any other user sees only their own account, tokens and
//! rules, and may revoke their own tokens. Such a user may also change their own password and
//! create tokens, but not from a login that was made with a token.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tidelog_coordinator::accounts::{
    Accounts, Hash, NewToken, Token, User, UserChange, Verifier, id_in,
};
use tidelog_coordinator::state::Changes;
use tidelog_protocol::{Result, Rule};

use super::audit::clip;
use super::login::LoginMethod;
use super::{Access, AccessControl};

type RuleChange = fn(&Accounts, Rule, &mut Changes) -> Result<()>;

/// The name of the audit log's event for adding `rule`.
fn event_for_new(rule: &Rule) -> &'static str {
    if rule.deny { "acl.deny" } else { "acl.grant" }
}

pub fn encode_rule(Rule { user, right, resource, pattern, deny, .. }: &Rule) -> Value {
    let (right, resource) = (right.as_str(), resource.as_str());
    json!({ "user": user, "right": right, "resource": resource, "pattern": pattern, "deny": deny })
}

impl AccessControl {
    /// Creates the first user, as an admin, while a broker without users is starting.
    pub async fn create_first_admin(&self, user: &str, password: &str) -> Result<()> {
        let accounts = &self.broker.accounts;
        let verifiers = accounts.hash_password(user, password)?;
        // Another node that is starting may have made an admin meanwhile.
        let create = |state: &Accounts, changes: &mut Changes| {
            state.is_open().then(|| state.create_user(user, true, verifiers, changes)).transpose()
        };
        if accounts.change(create).await?.is_some() {
            self.audit_without_caller("user.create", json!({ "user": user, "admin": true }));
        }
        Ok(())
    }
}

impl Access {
    /// Fails unless the caller is an admin, or is `user` and did not log in with a token.
    fn require_self_or_admin(&self, user: &str) -> Result<()> {
        let login = self.0.login.as_ref().filter(|login| *login.user == *user);
        match login.map(|login| &login.method) {
            None | Some(LoginMethod::Token { .. }) => self.require_admin(),
            Some(_) => self.screen(self.check_login()),
        }
    }

    /// Calls `look` with the accounts and the name of the only user whom the caller may see. The
    /// name is `None` if the caller may see every user.
    fn with_visible<T>(&self, look: impl FnOnce(&Accounts, Option<&str>) -> T) -> Result<T> {
        self.screen(self.check_lease())?;
        self.screen(self.with_user(|accounts, user| {
            look(accounts, user.filter(|it| !it.is_admin).map(|it| it.name.as_str()))
        }))
    }

    pub fn users(&self) -> Result<Vec<User>> {
        self.with_visible(|accounts, only| {
            accounts.users().filter(|it| only.is_none_or(|name| it.name == name)).cloned().collect()
        })
    }

    pub fn tokens(&self) -> Result<Vec<Token>> {
        self.with_visible(|accounts, only| {
            let visible = accounts.tokens().filter(|it| only.is_none_or(|name| it.user == name));
            visible.cloned().collect()
        })
    }

    /// An admin sees every rule, and any other user sees the rules that apply to them.
    pub fn rules(&self) -> Result<Vec<Rule>> {
        self.with_visible(|accounts, only| {
            let is_visible =
                |it: &&str| only.is_none_or(|own| [own, Rule::EVERY_USER].contains(it));
            let names = accounts.names_with_rules().filter(is_visible);
            names.flat_map(|it| accounts.rules_of(it)).collect()
        })
    }

    /// Changes the accounts if `authorize` succeeds, and writes the outcome in the audit log.
    /// `authorize` is called again in the step that makes the change. Otherwise two callers who
    /// both found the broker without users could both become admins.
    async fn change_accounts<T>(
        &self,
        authorize: impl Fn() -> Result<()> + Clone,
        event: &str,
        details: Value,
        decide: impl FnOnce(&Accounts, &mut Changes) -> Result<T> + Clone,
    ) -> Result<T> {
        authorize()?;
        let accounts = &self.broker().accounts;
        let changed =
            accounts.change(|state, changes| authorize().and_then(|()| decide(state, changes)));
        self.audited(event, details, changed.await)
    }

    fn hash_password(&self, user: &str, password: Option<&str>) -> Result<Option<Vec<Verifier>>> {
        self.screen(password.map(|it| self.broker().accounts.hash_password(user, it)).transpose())
    }

    pub async fn create_user(
        &self,
        name: &str,
        password: Option<&str>,
        is_admin: bool,
    ) -> Result<User> {
        let authorize = || self.require_admin();
        authorize()?;
        let verifiers = self.hash_password(name, password)?;
        let details = json!({ "user": name, "admin": is_admin });
        self.change_accounts(authorize, "user.create", details, |accounts, changes| {
            accounts.create_user(name, is_admin, verifiers.unwrap_or_default(), changes)
        })
        .await
    }

    pub async fn alter_user(
        &self,
        name: &str,
        password: Option<&str>,
        change: UserChange,
    ) -> Result<User> {
        let UserChange { is_admin, produce_rate, fetch_rate } = change;
        let authorize = || match (is_admin, produce_rate, fetch_rate) {
            (None, None, None) => self.require_self_or_admin(name),
            _ => self.require_admin(),
        };
        authorize()?;
        let verifiers = self.hash_password(name, password)?;
        let details = json!({
            "user": name,
            "new_password": password.is_some(),
            "admin": is_admin,
            "produce_rate": produce_rate,
            "fetch_rate": fetch_rate,
        });
        self.change_accounts(authorize, "user.alter", details, |accounts, changes| {
            accounts.alter_user(name, verifiers, change, changes)
        })
        .await
    }

    /// Sets or removes a user's verifier for each hash in `new`, as Kafka's API does.
    pub async fn set_verifiers(
        &self,
        name: &str,
        new: BTreeMap<Hash, Option<Verifier>>,
    ) -> Result<()> {
        let hashes = Vec::from_iter(new.keys().map(|it| format!("{it:?}")));
        let details = json!({ "user": name, "hashes": hashes, "new_password": new.values().any(Option::is_some) });
        let authorize = || self.require_admin();
        self.change_accounts(authorize, "user.alter", details, |accounts, changes| {
            accounts.set_verifiers(name, new, changes)
        })
        .await
    }

    pub async fn delete_user(&self, name: &str) -> Result<()> {
        let delete = |it: &Accounts, changes: &mut Changes| it.delete_user(name, changes);
        let details = json!({ "user": name });
        self.change_accounts(|| self.require_admin(), "user.delete", details, delete).await?;
        self.control().quotas.forget(name);
        Ok(())
    }

    /// Returns the token, and the secret text that is never shown again.
    pub async fn create_token(&self, new: NewToken) -> Result<(Token, String)> {
        let (user, random) = (new.user.clone(), || self.broker().env().random.bits());
        let id = format!("{:016x}", random() as u64);
        let details = json!({ "user": user, "id": id, "note": clip(&new.note) });
        let authorize = || self.require_self_or_admin(&user);
        self.change_accounts(authorize, "token.create", details, |accounts, changes| {
            accounts.create_token(id, new, self.now(), random, changes)
        })
        .await
    }

    /// `given` is the token's id, or its whole text.
    pub async fn revoke_token(&self, given: &str) -> Result<()> {
        let (id, owner) = (id_in(given), self.with_visible(|_, only| only.map(str::to_owned))?);
        // Only a known id goes in the audit log, because any other text may be a mistyped secret.
        let details = json!({ "id": self.broker().accounts.with(|it| it.token(id).map(|_| id)) });
        let authorize = || self.check_login();
        self.change_accounts(authorize, "token.revoke", details, |accounts, changes| {
            accounts.revoke_token(id, owner.as_deref(), changes)
        })
        .await
    }

    /// Adds a rule, which allows or denies, for a user who exists.
    pub async fn grant(&self, rule: Rule) -> Result<()> {
        self.change_rule(event_for_new(&rule), rule, Accounts::grant).await
    }

    /// Adds a rule for a user who need not exist yet, as Kafka allows.
    pub async fn add_rule(&self, rule: Rule) -> Result<()> {
        self.change_rule(event_for_new(&rule), rule, Accounts::add_rule).await
    }

    pub async fn revoke(&self, rule: Rule) -> Result<()> {
        self.change_rule("acl.revoke", rule, Accounts::revoke).await
    }

    async fn change_rule(&self, event: &str, rule: Rule, change: RuleChange) -> Result<()> {
        let details = encode_rule(&rule);
        let decide = |accounts: &Accounts, changes: &mut Changes| change(accounts, rule, changes);
        self.change_accounts(|| self.require_admin(), event, details, decide).await
    }
}
