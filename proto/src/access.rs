//! Rules on the wire.

use tidelog_protocol::{Error, ErrorKind, Resource, Right, Rule};

use crate::v1;

const RESOURCES: [(Resource, v1::Resource); 3] = [
    (Resource::Topic, v1::Resource::Topic),
    (Resource::Group, v1::Resource::Group),
    (Resource::Transaction, v1::Resource::Transaction),
];

const RIGHTS: [(Right, v1::Right); 9] = [
    (Right::Read, v1::Right::Read),
    (Right::Write, v1::Right::Write),
    (Right::Admin, v1::Right::Admin),
    (Right::Describe, v1::Right::Describe),
    (Right::Create, v1::Right::Create),
    (Right::Delete, v1::Right::Delete),
    (Right::Alter, v1::Right::Alter),
    (Right::DescribeConfigs, v1::Right::DescribeConfigs),
    (Right::AlterConfigs, v1::Right::AlterConfigs),
];

impl From<Resource> for v1::Resource {
    fn from(resource: Resource) -> v1::Resource {
        RESOURCES.iter().find(|row| row.0 == resource).map_or(v1::Resource::Broker, |row| row.1)
    }
}

impl From<v1::Resource> for Resource {
    fn from(resource: v1::Resource) -> Resource {
        RESOURCES.iter().find(|row| row.1 == resource).map_or(Resource::Broker, |row| row.0)
    }
}

impl From<Rule> for v1::Rule {
    fn from(Rule { user, resource, pattern, right, deny, .. }: Rule) -> v1::Rule {
        let right = RIGHTS.iter().find(|row| row.0 == right).map(|row| row.1).unwrap_or_default();
        let resource = v1::Resource::from(resource);
        v1::Rule { user, right: right.into(), resource: resource.into(), pattern, deny }
    }
}

impl TryFrom<v1::Rule> for Rule {
    type Error = Error;

    fn try_from(rule: v1::Rule) -> Result<Rule, Error> {
        let unknown =
            || ErrorKind::InvalidArgument.because("the rule names no right that is known");
        let (right, _) = RIGHTS.iter().find(|row| row.1 == rule.right()).ok_or_else(unknown)?;
        let resource = rule.resource().into();
        Ok(Rule::new(rule.user, *right, resource, rule.pattern).with_deny(rule.deny))
    }
}
