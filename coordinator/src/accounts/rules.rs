//! One user's rules, and how they decide a request.
//!
//! As in Kafka, a rule that denies wins over every rule that allows, however narrow that is, and
//! whatever no rule allows is denied.

use std::collections::BTreeMap;
use std::ops::Bound;

use tidelog_protocol::{ErrorKind, Resource, Result, Right, Rule};

use crate::catalog::{check_id, check_name};

#[derive(Clone, Default)]
pub struct Rules(BTreeMap<Resource, Patterns>);

#[derive(Clone, Default)]
struct Patterns {
    names: BTreeMap<String, Vec<Entry>>,
    prefixes: BTreeMap<String, Vec<Entry>>,
}

/// What one rule says about the names that fit its pattern.
#[derive(Clone, Copy, PartialEq)]
pub struct Entry {
    right: Right,
    deny: bool,
}

/// What the rules say about one right on one thing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    Allowed,
    /// A rule denies it, so granting it would not help.
    Denied,
    NotGranted,
}

/// Decides by the `entries` of all the rules that fit the thing's name.
pub fn decide(wanted: Right, resource: Resource, entries: impl Iterator<Item = Entry>) -> Decision {
    let (mut allowed, mut denied) = (RightSet::default(), RightSet::default());
    for Entry { right, deny } in entries {
        if deny { denied.insert(right) } else { allowed.insert(right) }
    }
    // Kafka's READ on a group is the right to commit as well as to join.
    let is_commit = wanted == Right::Write && resource == Resource::Group;
    let is_denied = denied.contains(wanted)
        || denied.contains(Right::Admin)
        // Using any right would show the thing, and Kafka's clients describe before they do anything.
        || denied.contains(Right::Describe)
        || (is_commit && denied.contains(Right::Read))
        // What needs every right, such as a forced seek, must not get round the denial of one.
        || (wanted == Right::Admin && !denied.is_empty());
    let may_read = allowed.contains(Right::Read) && !denied.contains(Right::Read);
    let is_implied = match wanted {
        Right::Describe => !allowed.is_empty(),
        Right::DescribeConfigs => may_read || allowed.contains(Right::AlterConfigs),
        _ => is_commit && may_read,
    };
    if is_denied {
        Decision::Denied
    } else if is_implied || allowed.contains(wanted) || allowed.contains(Right::Admin) {
        Decision::Allowed
    } else {
        Decision::NotGranted
    }
}

/// A bit for each right, since every request is checked and should not allocate for that.
#[derive(Default)]
struct RightSet(u32);

impl RightSet {
    fn insert(&mut self, right: Right) {
        self.0 |= 1 << right as u32;
    }

    fn contains(&self, right: Right) -> bool {
        self.0 & (1 << right as u32) != 0
    }

    fn is_empty(&self) -> bool {
        self.0 == 0
    }
}

pub fn check_rule(Rule { resource, pattern, .. }: &Rule) -> Result<()> {
    let invalid = |why: &str| Err(ErrorKind::InvalidArgument.because(why));
    match (resource, pattern.strip_suffix('*')) {
        (Resource::Broker, _) => invalid("a rule is for a topic, a group or a transactional id"),
        (_, prefix) if prefix.unwrap_or(pattern).contains('*') => {
            invalid("a pattern is a name, or a prefix and then one *")
        }
        (Resource::Topic, None) => check_name(pattern),
        // A dot is no topic's name, but it can begin one.
        (Resource::Topic, Some("" | "." | "..")) => Ok(()),
        (Resource::Topic, Some(prefix)) => check_name(prefix),
        _ => check_id("a pattern", pattern),
    }
}

/// The entries whose keys `name` begins with, the longest first. It takes a search or two for each,
/// however long the name and however many the keys.
fn starts_of<'a, T>(name: &'a str, all: &'a BTreeMap<String, T>) -> impl Iterator<Item = &'a T> {
    let mut below = Bound::Included(name);
    std::iter::from_fn(move || {
        loop {
            let (key, value) = all.range::<str, _>((Bound::Unbounded, below)).next_back()?;
            let shared = key.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count();
            if shared == key.len() {
                below = Bound::Excluded(key);
                return Some(value);
            }
            below = Bound::Included(&name[..name.floor_char_boundary(shared)]);
        }
    })
}

impl Rules {
    /// The entries of the rules whose patterns fit `name`.
    pub fn matching<'a>(
        &'a self,
        resource: Resource,
        name: &'a str,
    ) -> impl Iterator<Item = Entry> + 'a {
        self.0.get(&resource).into_iter().flat_map(move |Patterns { names, prefixes }| {
            names.get(name).into_iter().chain(starts_of(name, prefixes)).flatten().copied()
        })
    }

    pub fn has(&self, Rule { resource, pattern, right, deny, .. }: &Rule) -> bool {
        let held = self.0.get(resource).and_then(|it| match pattern.strip_suffix('*') {
            Some(prefix) => it.prefixes.get(prefix),
            None => it.names.get(pattern),
        });
        held.is_some_and(|held| held.contains(&Entry { right: *right, deny: *deny }))
    }

    pub fn is_empty(&self) -> bool {
        self.0.values().all(|it| it.names.is_empty() && it.prefixes.is_empty())
    }

    pub fn set(&mut self, Rule { resource, pattern, right, deny, .. }: &Rule, is_held: bool) {
        let patterns = self.0.entry(*resource).or_default();
        let (all, key) = match pattern.strip_suffix('*') {
            Some(prefix) => (&mut patterns.prefixes, prefix),
            None => (&mut patterns.names, pattern.as_str()),
        };
        let held = all.entry(key.to_owned()).or_default();
        let entry = Entry { right: *right, deny: *deny };
        held.retain(|it| *it != entry);
        held.extend(is_held.then_some(entry));
        if held.is_empty() {
            all.remove(key);
        }
    }

    pub fn list(&self, user: &str) -> Vec<Rule> {
        let mut rules = Vec::new();
        for (resource, Patterns { names, prefixes }) in &self.0 {
            for (all, suffix) in [(names, ""), (prefixes, "*")] {
                for (key, held) in all {
                    rules.extend(held.iter().map(|it| {
                        Rule::new(user, it.right, *resource, format!("{key}{suffix}"))
                            .with_deny(it.deny)
                    }));
                }
            }
        }
        rules.sort();
        rules
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_wins_and_leaves_unrelated_rights_alone() {
        use Decision::*;
        use Resource::{Group, Topic};
        use Right::*;
        let cases = [
            // Allowed, denied, on, wanted.
            (Read, Some(Read), Topic, Read, Denied),
            (Admin, Some(Read), Topic, Read, Denied),
            (Admin, Some(Read), Topic, Write, Allowed),
            (Read, Some(Read), Topic, Describe, Allowed),
            (Read, Some(Admin), Topic, Describe, Denied),
            (Admin, Some(Describe), Topic, Create, Denied),
            (Admin, Some(Read), Group, Write, Denied),
            (Admin, Some(Write), Group, Admin, Denied),
            (Read, Some(Write), Group, Read, Allowed),
            (Read, None, Group, Write, Allowed),
            (Read, None, Topic, Write, NotGranted),
            (Write, None, Topic, DescribeConfigs, NotGranted),
            (Describe, None, Topic, DescribeConfigs, NotGranted),
            (Read, None, Topic, DescribeConfigs, Allowed),
            (AlterConfigs, None, Topic, DescribeConfigs, Allowed),
            (Read, Some(Read), Topic, DescribeConfigs, NotGranted),
            (Read, Some(DescribeConfigs), Topic, DescribeConfigs, Denied),
        ];
        for case @ (allowed, denied, resource, wanted, expected) in cases {
            let denial = denied.map(|right| Entry { right, deny: true });
            let entries = denial.into_iter().chain([Entry { right: allowed, deny: false }]);
            assert_eq!(decide(wanted, resource, entries), expected, "{case:?}");
        }
        let only_a_denial = [Entry { right: Read, deny: true }].into_iter();
        assert_eq!(decide(Describe, Topic, only_a_denial), NotGranted);
    }

    proptest::proptest! {
        #[test]
        fn every_prefix_is_found(name in "[aéè]{0,4}", keys in proptest::collection::vec("[aéè]{0,4}", 0..30)) {
            let all = BTreeMap::from_iter(keys.into_iter().map(|it| (it.clone(), it)));
            let expected = all.values().rev().filter(|it| name.starts_with(*it));
            assert!(starts_of(&name, &all).eq(expected));
        }
    }
}
