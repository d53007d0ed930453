//! Managing users, tokens and rules. That is for admins, but a user sees its own part, and can change
//! its own password and tokens unless a token is all that it has shown.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tidelog_protocol::{Result, Rule};

use super::Access;
use super::audit::clip;
use super::login::Proof;
use tidelog_coordinator::accounts::{
    Accounts, Hash, NewToken, Token, User, UserChange, Verifier, id_in,
};
use tidelog_coordinator::state::Changes;

pub fn encode_rule(Rule { user, right, resource, pattern, deny, .. }: &Rule) -> Value {
    let (right, resource) = (right.as_str(), resource.as_str());
    json!({ "user": user, "right": right, "resource": resource, "pattern": pattern, "deny": deny })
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
            let holders = accounts.rule_holders().filter(is_visible);
            holders.flat_map(|it| accounts.rules_of(it)).collect()
        })
    }

    /// Changes the accounts for a caller who `may`. That is asked again in the same step, or two
    /// strangers who found the broker open could both become admins.
    fn manage<T>(
        &self,
        may: impl Fn() -> Result<()>,
        event: &str,
        details: Value,
        decide: impl FnOnce(&Accounts, &mut Changes) -> Result<T>,
    ) -> Result<T> {
        may()?;
        self.change(event, details, |it| {
            it.change_accounts(|accounts, changes| may().and_then(|()| decide(accounts, changes)))
        })
    }

    pub fn create_user(&self, name: &str, password: Option<&str>, is_admin: bool) -> Result<User> {
        let may = || self.require_admin();
        may()?;
        let verifiers =
            self.screen(password.map(|it| self.broker().hash_password(it)).transpose())?;
        self.manage(
            may,
            "user.create",
            json!({ "user": name, "admin": is_admin }),
            |it, changes| it.create_user(name, is_admin, verifiers.unwrap_or_default(), changes),
        )
    }

    pub fn alter_user(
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
        let verifiers =
            self.screen(password.map(|it| self.broker().hash_new_password(name, it)).transpose())?;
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
    }

    /// Sets or removes a user's password for each of some hashes, as Kafka does.
    pub fn set_verifiers(&self, name: &str, new: BTreeMap<Hash, Option<Verifier>>) -> Result<()> {
        let hashes = Vec::from_iter(new.keys().map(|it| format!("{it:?}")));
        let details = json!({ "user": name, "hashes": hashes, "new_password": new.values().any(Option::is_some) });
        self.manage(
            || self.require_admin(),
            "user.alter",
            details,
            |it, changes| it.set_verifiers(name, new, changes),
        )
    }

    pub fn delete_user(&self, name: &str) -> Result<()> {
        self.manage(
            || self.require_admin(),
            "user.delete",
            json!({ "user": name }),
            |it, changes| it.delete_user(name, changes),
        )?;
        self.guard().quotas.forget(name);
        Ok(())
    }

    /// Returns it with its text.
    pub fn create_token(&self, new: NewToken) -> Result<(Token, String)> {
        let (user, random) = (new.user.clone(), || self.broker().env().random.bits());
        let id = format!("{:016x}", random() as u64);
        let details = json!({ "user": user, "id": id, "note": clip(&new.note) });
        self.manage(
            || self.require_self_or_admin(&user),
            "token.create",
            details,
            |it, changes| it.create_token(id, new, self.now(), random, changes),
        )
    }

    /// Takes its id, or its whole text.
    pub fn revoke_token(&self, given: &str) -> Result<()> {
        let (id, owner) = (id_in(given), self.with_visible(|_, only| only.map(str::to_owned))?);
        // Anything but a known id may be a mistyped secret.
        let known = self.broker().with_accounts(|it| it.token(id).map(|_| id));
        self.manage(
            || self.check_login(),
            "token.revoke",
            json!({ "id": known }),
            |it, changes| it.revoke_token(id, owner.as_deref(), changes),
        )
    }

    /// Adds a rule, which allows or denies, for a user who exists.
    pub fn grant(&self, rule: Rule) -> Result<()> {
        self.store_rule(rule, Accounts::grant)
    }

    /// Adds a rule for a user who may be made later, as Kafka does.
    pub fn add_rule(&self, rule: Rule) -> Result<()> {
        self.store_rule(rule, Accounts::add_rule)
    }

    fn store_rule(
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
    }

    pub fn revoke(&self, rule: Rule) -> Result<()> {
        self.manage(
            || self.require_admin(),
            "acl.revoke",
            encode_rule(&rule),
            |it, changes| it.revoke(rule, changes),
        )
    }
}
