//! One user's rules, arranged for asking what they allow. Whatever none allows is denied.

use std::collections::BTreeMap;
use std::ops::Bound;

use tidelog_protocol::{ErrorKind, Resource, Result, Right, Rule};

use crate::catalog::{check_label, check_name};

#[derive(Clone, Default)]
pub struct Rules(BTreeMap<Resource, Patterns>);

#[derive(Clone, Default)]
struct Patterns {
    names: BTreeMap<String, Vec<Right>>,
    prefixes: BTreeMap<String, Vec<Right>>,
}

fn covers(held: Right, resource: Resource, wanted: Right) -> bool {
    match (held, wanted) {
        (Right::Admin, _) | (_, Right::Describe | Right::DescribeConfigs) => true,
        // Whoever reads in a group commits in it.
        (Right::Read, Right::Write) => resource == Resource::Group,
        _ => held == wanted,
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
        _ => check_label("a pattern", pattern),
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
    pub fn allow(&self, wanted: Right, resource: Resource, name: &str) -> bool {
        let Some(Patterns { names, prefixes }) = self.0.get(&resource) else { return false };
        let starts = starts_of(name, prefixes);
        let mut held = names.get(name).into_iter().chain(starts).flatten();
        held.any(|held| covers(*held, resource, wanted))
    }

    pub fn has(&self, Rule { resource, pattern, right, .. }: &Rule) -> bool {
        let held = self.0.get(resource).and_then(|it| match pattern.strip_suffix('*') {
            Some(prefix) => it.prefixes.get(prefix),
            None => it.names.get(pattern),
        });
        held.is_some_and(|held| held.contains(right))
    }

    pub fn is_empty(&self) -> bool {
        self.0.values().all(|it| it.names.is_empty() && it.prefixes.is_empty())
    }

    pub fn set(&mut self, Rule { resource, pattern, right, .. }: &Rule, is_held: bool) {
        let patterns = self.0.entry(*resource).or_default();
        let (all, key) = match pattern.strip_suffix('*') {
            Some(prefix) => (&mut patterns.prefixes, prefix),
            None => (&mut patterns.names, pattern.as_str()),
        };
        let held = all.entry(key.to_owned()).or_default();
        held.retain(|it| it != right);
        held.extend(is_held.then_some(*right));
        if held.is_empty() {
            all.remove(key);
        }
    }

    pub fn list(&self, user: &str) -> Vec<Rule> {
        let mut rules = Vec::new();
        for (resource, Patterns { names, prefixes }) in &self.0 {
            for (all, suffix) in [(names, ""), (prefixes, "*")] {
                for (key, held) in all {
                    rules.extend(
                        held.iter()
                            .map(|it| Rule::new(user, *it, *resource, format!("{key}{suffix}"))),
                    );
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

    proptest::proptest! {
        #[test]
        fn every_prefix_is_found(name in "[aéè]{0,4}", keys in proptest::collection::vec("[aéè]{0,4}", 0..30)) {
            let all = BTreeMap::from_iter(keys.into_iter().map(|it| (it.clone(), it)));
            let expected = all.values().rev().filter(|it| name.starts_with(*it));
            assert!(starts_of(&name, &all).eq(expected));
        }
    }
}
