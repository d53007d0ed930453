//! Managing users, tokens and rules. That is for admins, but a user sees its own part, and can change
//! its own password and tokens unless a token is all that it has shown.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tidelog_protocol::{Result, Rule};

use super::audit::clip;
use super::login::Proof;
use super::{Access, AccessControl};
use tidelog_coordinator::accounts::{
    Accounts, Hash, NewToken, Token, User, UserChange, Verifier, id_in,
};
use tidelog_coordinator::state::Changes;

pub fn encode_rule(Rule { user, right, resource, pattern, deny, .. }: &Rule) -> Value {
    let (right, resource) = (right.as_str(), resource.as_str());
    json!({ "user": user, "right": right, "resource": resource, "pattern": pattern, "deny": deny })
}

impl AccessControl {
    /// Makes the first user, as an admin, for a broker that is starting and has none.
    pub async fn create_first_admin(&self, user: &str, password: &str) -> Result<()> {
        assert!(
            self.is_open(),
            "only a broker without users takes one that no admin has asked for"
        );
        let accounts = &self.broker.accounts;
        let verifiers = accounts.hash_password(user, password)?;
        accounts.change(|state, changes| state.create_user(user, true, verifiers, changes)).await?;
        self.audit_own("user.create", json!({ "user": user, "admin": true }));
        Ok(())
    }
}

impl Access {
    fn require_self_or_admin(&self, user: &str) -> Result<()> {
        match &self.0.login {
            Some(login) if *login.user == *user && !matches!(login.proof, Proof::Token { .. }) => {
                self.screen(self.check_login())
            }
            _ => self.require_admin(),
        }
    }

    /// Gives `look` the accounts, and the only user that the caller may see, unless it may see all.
    fn with_visible<T>(&self, look: impl FnOnce(&Accounts, Option<&str>) -> T) -> Result<T> {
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
            accounts
                .tokens()
                .filter(|it| only.is_none_or(|name| it.user == name))
                .cloned()
                .collect()
        })
    }

    /// An admin sees every rule, and another user sees those that apply to it.
    pub fn rules(&self) -> Result<Vec<Rule>> {
        self.with_visible(|accounts, only| {
            let is_visible =
                |it: &&str| only.is_none_or(|own| [own, Rule::EVERY_USER].contains(it));
            let holders = accounts.names_with_rules().filter(is_visible);
            holders.flat_map(|it| accounts.rules_of(it)).collect()
        })
    }

    /// Changes the accounts for a caller who `may`. The right is checked again in the step that makes
    /// the change. Otherwise two strangers who found the broker open could both become admins.
    async fn manage<T>(
        &self,
        may: impl Fn() -> Result<()>,
        event: &str,
        details: Value,
        decide: impl FnOnce(&Accounts, &mut Changes) -> Result<T>,
    ) -> Result<T> {
        may()?;
        let accounts = &self.broker().accounts;
        let changed = accounts.change(|state, changes| may().and_then(|()| decide(state, changes)));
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
        let may = || self.require_admin();
        may()?;
        let verifiers = self.hash_password(name, password)?;
        self.manage(
            may,
            "user.create",
            json!({ "user": name, "admin": is_admin }),
            |it, changes| it.create_user(name, is_admin, verifiers.unwrap_or_default(), changes),
        )
        .await
    }

    pub async fn alter_user(
        &self,
        name: &str,
        password: Option<&str>,
        change: UserChange,
    ) -> Result<User> {
        let UserChange { is_admin, produce_rate, fetch_rate } = change;
        let may = || match (is_admin, produce_rate, fetch_rate) {
            (None, None, None) => self.require_self_or_admin(name),
            _ => self.require_admin(),
        };
        may()?;
        let verifiers = self.hash_password(name, password)?;
        let details = json!({
            "user": name,
            "new_password": password.is_some(),
            "admin": is_admin,
            "produce_rate": produce_rate,
            "fetch_rate": fetch_rate,
        });
        self.manage(may, "user.alter", details, |it, changes| {
            it.alter_user(name, verifiers, change, changes)
        })
        .await
    }

    /// Sets or removes a user's password for each of some hashes, as Kafka does.
    pub async fn set_verifiers(
        &self,
        name: &str,
        new: BTreeMap<Hash, Option<Verifier>>,
    ) -> Result<()> {
        let hashes = Vec::from_iter(new.keys().map(|it| format!("{it:?}")));
        let details = json!({ "user": name, "hashes": hashes, "new_password": new.values().any(Option::is_some) });
        self.manage(
            || self.require_admin(),
            "user.alter",
            details,
            |it, changes| it.set_verifiers(name, new, changes),
        )
        .await
    }

    pub async fn delete_user(&self, name: &str) -> Result<()> {
        self.manage(
            || self.require_admin(),
            "user.delete",
            json!({ "user": name }),
            |it, changes| it.delete_user(name, changes),
        )
        .await?;
        self.control().quotas.forget(name);
        Ok(())
    }

    /// Returns the token, and the secret text that is never shown again.
    pub async fn create_token(&self, new: NewToken) -> Result<(Token, String)> {
        let (user, random) = (new.user.clone(), || self.broker().env().random.bits());
        let id = format!("{:016x}", random() as u64);
        let details = json!({ "user": user, "id": id, "note": clip(&new.note) });
        self.manage(
            || self.require_self_or_admin(&user),
            "token.create",
            details,
            |it, changes| it.create_token(id, new, self.now(), random, changes),
        )
        .await
    }

    /// `given` is the token's id, or its whole text.
    pub async fn revoke_token(&self, given: &str) -> Result<()> {
        let (id, owner) = (id_in(given), self.with_visible(|_, only| only.map(str::to_owned))?);
        // Anything but a known id may be a mistyped secret.
        let known = self.broker().accounts.with(|it| it.token(id).map(|_| id));
        self.manage(
            || self.check_login(),
            "token.revoke",
            json!({ "id": known }),
            |it, changes| it.revoke_token(id, owner.as_deref(), changes),
        )
        .await
    }

    /// Adds a rule, which allows or denies, for a user who exists.
    pub async fn grant(&self, rule: Rule) -> Result<()> {
        self.store_rule(rule, Accounts::grant).await
    }

    /// Adds a rule for a user who may be made later, as Kafka does.
    pub async fn add_rule(&self, rule: Rule) -> Result<()> {
        self.store_rule(rule, Accounts::add_rule).await
    }

    async fn store_rule(
        &self,
        rule: Rule,
        store: fn(&Accounts, Rule, &mut Changes) -> Result<()>,
    ) -> Result<()> {
        self.manage(
            || self.require_admin(),
            if rule.deny { "acl.deny" } else { "acl.grant" },
            encode_rule(&rule),
            |it, changes| store(it, rule, changes),
        )
        .await
    }

    pub async fn revoke(&self, rule: Rule) -> Result<()> {
        self.manage(
            || self.require_admin(),
            "acl.revoke",
            encode_rule(&rule),
            |it, changes| it.revoke(rule, changes),
        )
        .await
    }
}
