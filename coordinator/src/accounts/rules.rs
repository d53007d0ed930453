//! One user's access rules, and how they decide a request.
//!
//! As in Kafka, a rule that denies wins over every rule that allows, even a more specific one, and
//! a request that no rule allows is refused.

use std::collections::BTreeMap;
use std::ops::Bound;

use tidelog_protocol::{ErrorKind, Resource, Result, Right, Rule};

use crate::catalog::{check_id, check_name};

#[derive(Clone, Default)]
pub struct Rules(BTreeMap<Resource, Patterns>);

/// The rules for one kind of resource, by the exact name or the prefix that they apply to.
#[derive(Clone, Default)]
struct Patterns {
    names: BTreeMap<String, Vec<Entry>>,
    prefixes: BTreeMap<String, Vec<Entry>>,
}

/// The right that one rule allows or denies.
#[derive(Clone, Copy, PartialEq)]
pub struct Entry {
    right: Right,
    deny: bool,
}

/// What the rules say about one right on one resource.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    Allowed,
    /// A rule denies the right, so granting it would not help.
    Denied,
    /// No rule allows or denies the right.
    NotGranted,
}

/// Decides a request from the `entries` of all the rules that match the resource's name.
pub fn decide(wanted: Right, resource: Resource, entries: impl Iterator<Item = Entry>) -> Decision {
    let (mut allowed, mut denied) = (RightSet::default(), RightSet::default());
    for Entry { right, deny } in entries {
        if deny { denied.insert(right) } else { allowed.insert(right) }
    }
    // Kafka's READ on a group is the right to commit as well as to join.
    let is_commit = wanted == Right::Write && resource == Resource::Group;
    let is_denied = denied.contains(wanted)
        || denied.contains(Right::Admin)
        // Denying `describe` denies everything, because using any right would reveal the resource,
        // and because Kafka's clients describe a resource before they use it.
        || denied.contains(Right::Describe)
        || (is_commit && denied.contains(Right::Read))
        // An operation that needs `admin`, such as a forced seek, must not bypass a denial of any
        // one right.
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

/// A set of rights with one bit for each, so that checking a request allocates nothing.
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
        // "." and ".." are not valid topic names, but a valid name can begin with them.
        (Resource::Topic, Some("" | "." | "..")) => Ok(()),
        (Resource::Topic, Some(prefix)) => check_name(prefix),
        _ => check_id("a pattern", pattern),
    }
}

/// The values whose keys are prefixes of `name`, longest key first. It searches the map instead of
/// trying each prefix or each key, so a long name or a large map stays cheap.
fn prefixes_of<'a, T>(name: &'a str, all: &'a BTreeMap<String, T>) -> impl Iterator<Item = &'a T> {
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
    /// The entries of the rules whose patterns match `name`.
    pub fn matching<'a>(
        &'a self,
        resource: Resource,
        name: &'a str,
    ) -> impl Iterator<Item = Entry> + 'a {
        self.0.get(&resource).into_iter().flat_map(move |Patterns { names, prefixes }| {
            names.get(name).into_iter().chain(prefixes_of(name, prefixes)).flatten().copied()
        })
    }

    pub fn has(&self, Rule { resource, pattern, right, deny, .. }: &Rule) -> bool {
        let entries = self.0.get(resource).and_then(|it| match pattern.strip_suffix('*') {
            Some(prefix) => it.prefixes.get(prefix),
            None => it.names.get(pattern),
        });
        entries.is_some_and(|entries| entries.contains(&Entry { right: *right, deny: *deny }))
    }

    pub fn is_empty(&self) -> bool {
        self.0.values().all(|it| it.names.is_empty() && it.prefixes.is_empty())
    }

    /// Adds the rule if `is_present` is true, and otherwise removes it.
    pub fn set(&mut self, Rule { resource, pattern, right, deny, .. }: &Rule, is_present: bool) {
        let patterns = self.0.entry(*resource).or_default();
        let (all, key) = match pattern.strip_suffix('*') {
            Some(prefix) => (&mut patterns.prefixes, prefix),
            None => (&mut patterns.names, pattern.as_str()),
        };
        let entries = all.entry(key.to_owned()).or_default();
        let entry = Entry { right: *right, deny: *deny };
        entries.retain(|it| *it != entry);
        entries.extend(is_present.then_some(entry));
        if entries.is_empty() {
            all.remove(key);
        }
    }

    pub fn list(&self, user: &str) -> Vec<Rule> {
        let mut rules = Vec::new();
        for (resource, Patterns { names, prefixes }) in &self.0 {
            for (all, suffix) in [(names, ""), (prefixes, "*")] {
                for (key, entries) in all {
                    rules.extend(entries.iter().map(|it| {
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
            // Each case has the allowed right, the denied right, the resource, the wanted right and
            // the decision.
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
            assert!(prefixes_of(&name, &all).eq(expected));
        }
    }
}
