//! Rules as Kafka's ACLs. A rule allows or denies a user an operation from any host. An ACL that no
//! rule can express exactly is refused, so that it never grants more or less than was meant.

use kafka_protocol::protocol::StrBytes;
use tidelog_protocol::Rule;

use super::prelude::*;

const ANY: i8 = 1;
const MATCH: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const DENY: i8 = 2;
pub const ALLOW: i8 = 3;
const ANY_HOST: &str = "*";
const USER: &str = "User:";

const RESOURCES: [(Resource, i8); 3] =
    [(Resource::Topic, 2), (Resource::Group, 3), (Resource::Transaction, 5)];

/// An ACL, or a filter for ACLs. In a filter, `ANY` and `None` match everything.
pub struct Acl {
    pub resource_type: i8,
    pub name: Option<StrBytes>,
    pub pattern_type: i8,
    pub principal: Option<StrBytes>,
    pub host: Option<StrBytes>,
    pub operation: i8,
    pub permission: i8,
}

fn number_of<T: PartialEq>(table: &[(T, i8)], wanted: T) -> i8 {
    table.iter().find(|row| row.0 == wanted).map_or(0, |row| row.1)
}

impl Acl {
    pub fn of(Rule { user, right, resource, pattern, deny, .. }: &Rule) -> Acl {
        let prefix = pattern.strip_suffix('*').filter(|it| !it.is_empty());
        Acl {
            resource_type: number_of(&RESOURCES, *resource),
            name: Some(text(prefix.unwrap_or(pattern))),
            pattern_type: if prefix.is_some() { PREFIXED } else { LITERAL },
            principal: Some(text(format!("{USER}{user}"))),
            host: Some(text(ANY_HOST)),
            operation: number_of::<Right>(&OPERATIONS, *right),
            permission: if *deny { DENY } else { ALLOW },
        }
    }

    pub fn to_rule(&self) -> Result<Rule, Refusal> {
        let invalid = |why| Refusal::because(Code::InvalidRequest, why);
        if ![ALLOW, DENY].contains(&self.permission) {
            return Err(invalid("a rule's permission is ALLOW or DENY"));
        }
        if self.host.as_deref() != Some(ANY_HOST) {
            return Err(invalid("a rule holds for every host; give *"));
        }
        let resource = RESOURCES.iter().find(|row| row.1 == self.resource_type);
        let resource = resource.ok_or_else(|| invalid("a rule is for a topic, a group or a transactional id; only admins manage the broker, and every user may write idempotently"))?;
        let right = OPERATIONS.iter().find(|row| row.1 == self.operation);
        let right = right.ok_or_else(|| invalid("Tidelog has no such operation"))?;
        let user = self.principal.as_deref().and_then(|it| it.strip_prefix(USER));
        let user =
            user.ok_or_else(|| invalid("a principal is User: and a user's name, or User:*"))?;
        let pattern = match (self.pattern_type, or_empty(&self.name)) {
            (LITERAL, name) if name == "*" || !name.contains('*') => name,
            (PREFIXED, prefix) if !prefix.is_empty() => prefix + "*",
            _ => return Err(invalid("a pattern is a literal name, a prefix, or the literal *")),
        };
        Ok(Rule::new(user, right.0, resource.0, pattern).with_deny(self.permission == DENY))
    }

    /// Whether this filter matches `rule`.
    pub fn matches(&self, rule: &Rule) -> bool {
        let other = Acl::of(rule);
        let number = |wanted, its| wanted == ANY || wanted == its;
        let words = |wanted: &Option<StrBytes>, its| wanted.is_none() || *wanted == its;
        let is_named = match (self.pattern_type, &self.name, rule.pattern.strip_suffix('*')) {
            (MATCH, Some(name), Some(prefix)) => name.starts_with(prefix),
            (MATCH, ..) => words(&self.name, other.name),
            _ => number(self.pattern_type, other.pattern_type) && words(&self.name, other.name),
        };
        is_named
            && number(self.resource_type, other.resource_type)
            && number(self.operation, other.operation)
            && number(self.permission, other.permission)
            && words(&self.principal, other.principal)
            && words(&self.host, other.host)
    }
}

/// The filter in a request, or in a part of one.
macro_rules! filter_in {
    ($it:expr) => {
        Acl {
            resource_type: $it.resource_type_filter,
            name: $it.resource_name_filter,
            pattern_type: $it.pattern_type_filter,
            principal: $it.principal_filter,
            host: $it.host_filter,
            operation: $it.operation,
            permission: $it.permission_type,
        }
    };
}
pub(super) use filter_in;

pub fn matching(access: &Access, filter: &Acl) -> Result<Vec<Rule>, Refusal> {
    access.require_admin()?;
    Ok(access.rules()?.into_iter().filter(|rule| filter.matches(rule)).collect())
}
