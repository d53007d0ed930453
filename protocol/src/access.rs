//! The rules that say what a user may do.

use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind};

/// A kind of thing to which access is controlled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Resource {
    /// The broker as a whole, which only admins manage. No rule names it.
    Broker,
    /// A topic.
    Topic,
    /// A consumer group.
    Group,
    /// A transactional id.
    Transaction,
}

/// What a rule allows. Each also lets its user see that the thing exists, and describe it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Right {
    /// Fetch from a topic. Join a group, and move its bookmarks.
    Read,
    /// Append to a topic. Move a group's bookmarks. Use a transactional id.
    Write,
    /// Everything.
    Admin,
    /// Only see and describe.
    Describe,
    /// Make a topic.
    Create,
    /// Delete or trim a topic. Delete a group.
    Delete,
    /// Add partitions to a topic, and compact it.
    Alter,
    /// Kafka's name for seeing a topic's settings, which every right allows.
    DescribeConfigs,
    /// Change a topic's settings.
    AlterConfigs,
}

/// Gives a user a right on the things whose names fit a pattern.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Rule {
    /// The user's name.
    pub user: String,
    /// The kind of thing.
    pub resource: Resource,
    /// A name, or a prefix and then `*`.
    pub pattern: String,
    /// What the user may do.
    pub right: Right,
}

impl Rule {
    /// Such as `Rule::new("billing", Right::Read, Resource::Topic, "orders-*")`.
    pub fn new(
        user: impl Into<String>,
        right: Right,
        resource: Resource,
        pattern: impl Into<String>,
    ) -> Rule {
        Rule { user: user.into(), resource, pattern: pattern.into(), right }
    }
}

impl Resource {
    /// Those that a rule can name.
    pub const NAMED: &[Resource] = &[Resource::Topic, Resource::Group, Resource::Transaction];

    /// Its name on the command line and in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Resource::Broker => "broker",
            Resource::Topic => "topic",
            Resource::Group => "group",
            Resource::Transaction => "txn",
        }
    }
}

impl Right {
    /// Every right.
    pub const ALL: &[Right] = {
        use Right::*;
        &[Read, Write, Admin, Describe, Create, Delete, Alter, DescribeConfigs, AlterConfigs]
    };

    /// Its name on the command line and in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Right::Read => "read",
            Right::Write => "write",
            Right::Admin => "admin",
            Right::Describe => "describe",
            Right::Create => "create",
            Right::Delete => "delete",
            Right::Alter => "alter",
            Right::DescribeConfigs => "describe-configs",
            Right::AlterConfigs => "alter-configs",
        }
    }
}

fn named<T: Copy>(
    noun: &str,
    text: &str,
    all: &[T],
    name: fn(T) -> &'static str,
) -> Result<T, Error> {
    all.iter().copied().find(|it| name(*it).eq_ignore_ascii_case(text)).ok_or_else(|| {
        let names: Vec<_> = all.iter().copied().map(name).collect();
        ErrorKind::InvalidArgument.because(format!("{noun} is one of {}", names.join(", ")))
    })
}

impl FromStr for Resource {
    type Err = Error;

    fn from_str(text: &str) -> Result<Resource, Error> {
        named("a resource", text, Resource::NAMED, Resource::as_str)
    }
}

impl FromStr for Right {
    type Err = Error;

    fn from_str(text: &str) -> Result<Right, Error> {
        named("a right", text, Right::ALL, Right::as_str)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Rule { user, resource, pattern, right } = self;
        write!(f, "{} on {} {pattern:?} for user {user:?}", right.as_str(), resource.as_str())
    }
}
