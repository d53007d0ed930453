use std::time::Duration;

use tidelog_protocol::{Offset, Timestamp};

use super::*;
use crate::state::apply_batch;
use Resource::{Group, Topic};

#[derive(Default)]
struct Rig {
    accounts: Accounts,
    end: Offset,
}

impl Rig {
    /// Accounts that hold the admin `root` and the user `ann`.
    fn new() -> Rig {
        let mut rig = Rig::default();
        rig.change(|it, changes| it.create_user("root", true, password(Hash::ALL), changes))
            .unwrap();
        rig.change(|it, changes| it.create_user("ann", false, password(Hash::ALL), changes))
            .unwrap();
        rig
    }

    fn change<T>(&mut self, step: impl FnOnce(&Accounts, &mut Changes) -> Result<T>) -> Result<T> {
        let mut changes = Changes::at(self.end);
        let value = step(&self.accounts, &mut changes)?;
        self.end = self.end + changes.record_count() as u64;
        changes.into_batch().iter().for_each(|it| apply_batch(&mut self.accounts, it).unwrap());
        Ok(value)
    }

    fn grant(&mut self, right: Right, resource: Resource, pattern: &str) -> Result<()> {
        self.change(|it, changes| it.grant(Rule::new("ann", right, resource, pattern), changes))
    }

    fn allows(&self, right: Right, resource: Resource, name: &str) -> bool {
        self.accounts.allows(self.accounts.user("ann").unwrap(), right, resource, name)
    }

    fn token(&mut self, ttl: Option<Duration>) -> Result<String> {
        let new = NewToken { user: "ann".into(), note: String::new(), ttl };
        Ok(self
            .change(|it, changes| {
                it.create_token(
                    format!("{:016x}", fastrand::u64(..)),
                    new,
                    Timestamp(0),
                    || fastrand::u128(..),
                    changes,
                )
            })?
            .1)
    }
}

fn password<const N: usize>(hashes: [Hash; N]) -> Vec<Verifier> {
    let verifier = |hash| Verifier::of_salted(hash, b"salt", 4096, &vec![0; 32 * hash as usize]);
    hashes.map(|hash| verifier(hash).unwrap()).into()
}

#[test]
fn a_rule_covers_its_name_or_its_prefix_and_nothing_else() {
    let mut rig = Rig::new();
    rig.grant(Right::Read, Topic, "orders").unwrap();
    rig.grant(Right::Write, Topic, "log-*").unwrap();
    rig.grant(Right::Read, Group, "é*").unwrap();
    for (right, resource, name, is_allowed) in [
        (Right::Read, Topic, "orders", true),
        (Right::Describe, Topic, "orders", true),
        (Right::Write, Topic, "orders", false),
        (Right::Read, Topic, "orders2", false),
        (Right::Describe, Group, "orders", false),
        (Right::Write, Topic, "log-", true),
        (Right::Write, Topic, "log-a", true),
        (Right::Write, Topic, "log", false),
        (Right::Read, Topic, "log-a", false),
        (Right::Write, Group, "été", true),
        (Right::Delete, Group, "été", false),
    ] {
        assert_eq!(rig.allows(right, resource, name), is_allowed, "{right:?} {name}");
    }
    rig.grant(Right::Admin, Topic, "*").unwrap();
    assert!(Right::ALL.iter().all(|right| rig.allows(*right, Topic, "any")));
    assert!(!rig.allows(Right::Describe, Resource::Broker, ""));
}

#[test]
fn a_pattern_that_could_be_misread_is_refused() {
    for pattern in ["", "*a", "a*b", "a**", "a b*", "a\0"] {
        assert!(Rig::new().grant(Right::Read, Topic, pattern).is_err(), "{pattern:?}");
    }
}

#[test]
fn there_is_always_an_admin_with_a_password() {
    for (is_admin, verifiers) in [(false, password(Hash::ALL)), (true, Vec::new())] {
        assert!(
            Rig::default()
                .change(|it, changes| it.create_user("a", is_admin, verifiers, changes))
                .is_err()
        );
    }
    let mut rig = Rig::new();
    let role = |is_admin| UserChange { is_admin: Some(is_admin), ..UserChange::default() };
    assert!(rig.change(|it, changes| it.delete_user("root", changes)).is_err());
    assert!(rig.change(|it, changes| it.alter_user("root", None, role(false), changes)).is_err());
    let removed = Hash::ALL.map(|hash| {
        rig.change(|it, changes| it.set_verifiers("root", [(hash, None)].into(), changes)).is_ok()
    });
    assert_eq!(removed, [true, false]);
    rig.change(|it, changes| it.alter_user("ann", None, role(true), changes)).unwrap();
    rig.change(|it, changes| it.delete_user("root", changes)).unwrap();
}

#[test]
fn a_user_who_is_made_again_inherits_nothing() {
    let mut rig = Rig::new();
    rig.grant(Right::Admin, Topic, "*").unwrap();
    let (token, old) =
        (rig.token(None).unwrap(), rig.accounts.user("ann").unwrap().password_version);
    rig.change(|it, changes| it.delete_user("ann", changes)).unwrap();
    let new = rig.change(|it, changes| it.create_user("ann", false, Vec::new(), changes)).unwrap();
    assert!(!rig.allows(Right::Describe, Topic, "t") && new.password_version != old);
    assert!(rig.accounts.token_by_text(&token, Timestamp(0)).is_none());
    assert_eq!(rig.accounts.rule_count, 0);
}

#[test]
fn one_hash_replaces_a_whole_password_but_not_another_that_came_alone() {
    let mut rig = Rig::new();
    let counts = Hash::ALL.map(|hash| {
        rig.change(|it, changes| {
            it.set_verifiers("ann", [(hash, password([hash]).pop())].into(), changes)
        })
        .unwrap();
        rig.accounts.user("ann").unwrap().verifiers.len()
    });
    assert_eq!(counts, [1, 2]);
}

#[test]
fn one_hash_is_swapped_for_another_in_one_step() {
    let mut rig = Rig::new();
    let new = [(Hash::Sha256, password([Hash::Sha256]).pop()), (Hash::Sha512, None)];
    rig.change(|it, changes| it.set_verifiers("ann", new.clone().into(), changes)).unwrap();
    let before = rig.accounts.user("ann").unwrap().password_version;
    rig.change(|it, changes| it.set_verifiers("ann", new.into(), changes)).unwrap_err();
    assert_eq!(rig.accounts.user("ann").unwrap().password_version, before);
}

#[test]
fn a_token_needs_its_whole_text_and_ends_on_time() {
    let mut rig = Rig::new();
    let text = rig.token(Some(Duration::from_secs(1))).unwrap();
    let works = |text: &str, now| rig.accounts.token_by_text(text, Timestamp(now)).is_some();
    assert!(works(&text, 999) && !works(&text, 1000));
    assert!(!works(id_in(&text), 0) && !works(&text[..text.len() - 1], 0));
    assert_eq!((0..200).take_while(|_| rig.token(None).is_ok()).count(), 99);
}
