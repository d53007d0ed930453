//! The rules that say what a user may do.

use std::fmt;

/// A kind of resource to which access is controlled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Resource {
    /// The broker as a whole, which only admins manage. No rule names it.
    Broker,
    /// A topic.
    Topic,
    /// A consumer group, or a queue.
    Group,
    /// A transactional id.
    Transaction,
}

/// What a rule allows or denies. A user who is allowed any right also sees that the resource exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Right {
    /// Fetch from a topic, and see its settings. Join a group, and move its bookmarks.
    Read,
    /// Append to a topic. Move a group's bookmarks. Use a transactional id.
    Write,
    /// Everything.
    Admin,
    /// Only see that the resource exists, with its offsets, members or state.
    Describe,
    /// Make a topic.
    Create,
    /// Delete or trim a topic. Delete a group.
    Delete,
    /// Add partitions to a topic, and compact it.
    Alter,
    /// See a topic's settings.
    DescribeConfigs,
    /// See and change a topic's settings.
    AlterConfigs,
}

/// Allows or denies a user a right on the resources whose names fit a pattern.
///
/// A rule that denies wins over every rule that allows. Rules do not apply to admins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Rule {
    /// The user's name, or [`Rule::EVERY_USER`].
    pub user: String,
    /// The kind of resource.
    pub resource: Resource,
    /// A name, or a prefix and then `*`.
    pub pattern: String,
    /// What is allowed or denied.
    pub right: Right,
    /// Whether the rule denies the right.
    pub deny: bool,
}

impl Rule {
    /// The name that makes a rule apply to every user.
    pub const EVERY_USER: &str = "*";

    /// A rule that allows, such as `Rule::new("billing", Right::Read, Resource::Topic, "orders-*")`.
    pub fn new(
        user: impl Into<String>,
        right: Right,
        resource: Resource,
        pattern: impl Into<String>,
    ) -> Rule {
        Rule { user: user.into(), resource, pattern: pattern.into(), right, deny: false }
    }

    /// A rule that denies. Denying [`Right::Admin`] denies every right.
    pub fn deny(
        user: impl Into<String>,
        right: Right,
        resource: Resource,
        pattern: impl Into<String>,
    ) -> Rule {
        Rule::new(user, right, resource, pattern).with_deny(true)
    }

    /// The same rule, as one that denies or as one that allows.
    pub fn with_deny(self, deny: bool) -> Rule {
        Rule { deny, ..self }
    }
}

impl Resource {
    /// The resources that a rule can name.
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

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Rule { user, resource, pattern, right, deny } = self;
        let (right, resource) = (right.as_str(), resource.as_str());
        let prefix = if *deny { "deny " } else { "" };
        write!(f, "{prefix}{right} on {resource} {pattern:?} for user {user:?}")
    }
}
