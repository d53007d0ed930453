//! `tidelog acl`.

mod deny;
mod grant;
mod list;
mod revoke;

use anyhow::Result;
use serde::Serialize;
use tidelog_client::{Resource, Right, Rule};

use crate::connection::Connection;
use crate::report::Printer;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog acl grant billing read --topic 'orders-*'
  tidelog acl grant billing read --group billing
  tidelog acl deny billing admin --topic orders-payroll
  tidelog acl list")]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,

    #[command(flatten)]
    printer: Printer,

    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Give a user a right
    Grant(grant::Args),
    /// Deny a user a right, whatever other rules allow
    Deny(deny::Args),
    /// Remove a rule, which also ends the streams that need it
    Revoke(revoke::Args),
    /// List the rules
    List(list::Args),
}

pub async fn run(Args { verb, printer, connection }: Args) -> Result<()> {
    match verb {
        Verb::Grant(args) => grant::run(args, &connection, printer).await,
        Verb::Deny(args) => deny::run(args, &connection, printer).await,
        Verb::Revoke(args) => revoke::run(args, &connection, printer).await,
        Verb::List(args) => list::run(args, &connection, printer).await,
    }
}

/// One rule. Flatten this into a command's arguments.
#[derive(clap::Args)]
struct Wanted {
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

impl From<Wanted> for Rule {
    fn from(Wanted { holder, right, target: Target { topic, group, txn } }: Wanted) -> Rule {
        let all =
            [(Resource::Topic, topic), (Resource::Group, group), (Resource::Transaction, txn)];
        let given = all.into_iter().find_map(|(resource, pattern)| Some((resource, pattern?)));
        let (resource, pattern) = given.expect("one is required");
        Rule::new(holder, right, resource, pattern)
    }
}

#[derive(Serialize)]
struct Summary {
    user: String,
    right: &'static str,
    resource: &'static str,
    pattern: String,
    deny: bool,
}

impl From<Rule> for Summary {
    fn from(Rule { user, right, resource, pattern, deny, .. }: Rule) -> Summary {
        Summary { user, right: right.as_str(), resource: resource.as_str(), pattern, deny }
    }
}
