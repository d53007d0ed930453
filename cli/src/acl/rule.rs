//! A rule as the verbs take it and print it.

use serde_json::{Value, json};
use tidelog_client::{Resource, Right, Rule};

/// One rule. Flatten this into a command's arguments.
#[derive(clap::Args)]
pub struct RuleArgs {
    /// The user, or '*' for every user
    #[arg(value_name = "USER")]
    holder: String,
    /// read, write or admin; or one of Kafka's narrower describe, create, delete, alter, describe-configs and alter-configs
    right: Right,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Target {
    /// On the topic with this name, or with a * at the end on all that begin so
    #[arg(long, value_name = "PATTERN")]
    topic: Option<String>,
    /// On these consumer groups
    #[arg(long, value_name = "PATTERN")]
    group: Option<String>,
    /// On these transactional ids
    #[arg(long, value_name = "PATTERN")]
    txn: Option<String>,
}

impl From<RuleArgs> for Rule {
    fn from(RuleArgs { holder, right, target: Target { topic, group, txn } }: RuleArgs) -> Rule {
        let all =
            [(Resource::Topic, topic), (Resource::Group, group), (Resource::Transaction, txn)];
        let given = all.into_iter().find_map(|(resource, pattern)| Some((resource, pattern?)));
        let (resource, pattern) = given.expect("one is required");
        Rule::new(holder, right, resource, pattern)
    }
}

pub fn to_json(Rule { user, right, resource, pattern, deny, .. }: &Rule) -> Value {
    let (right, resource) = (right.as_str(), resource.as_str());
    json!({ "user": user, "right": right, "resource": resource, "pattern": pattern, "deny": deny })
}
