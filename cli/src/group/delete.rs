//! `tidelog group delete`. A group that cannot be deleted does not save the others.

use std::fmt;

use anyhow::Result;
use serde::Serialize;
use tidelog_client::DeletedGroup;

use super::belongings::{Belongings, in_words};
use crate::confirm::Confirm;
use crate::connection::Connection;
use crate::exit::Failures;
use crate::report::{Printer, human};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog group delete billing
  tidelog group delete trial-1 trial-2 --yes")]
pub struct Args {
    /// The groups
    #[arg(required = true, value_name = "GROUP")]
    groups: Vec<String>,
    #[command(flatten)]
    confirm: Confirm,
}

pub async fn run(mut args: Args, connection: &Connection, printer: Printer) -> Result<()> {
    args.groups.sort();
    args.groups.dedup();
    let admin = connection.connect().await?.admin();
    let mut failures = Failures::default();
    let mut doomed = Vec::new();
    for name in &args.groups {
        doomed.extend(failures.check(Belongings::of(&admin, name).await).map(|it| (&**name, it)));
    }
    let names = human::names("group", &Vec::from_iter(doomed.iter().map(|(name, _)| *name)));
    let topics = Vec::from_iter(doomed.iter().flat_map(|(_, it)| it.topics.clone()));
    let bookmarks = doomed.iter().map(|(_, it)| it.bookmarks).sum();
    let effect = format!("delete {names}, with {}", in_words(bookmarks, &topics));
    if !doomed.is_empty() && failures.check(args.confirm.ask(&effect)).is_none() {
        return failures.finish();
    }
    let mut deleted = Vec::new();
    for (name, _) in doomed {
        let gone = failures.check(admin.reset_group(name).await);
        deleted.extend(gone.map(|DeletedGroup { bookmarks, job_topics: topics, .. }| Group {
            name,
            bookmarks,
            topics,
        }));
    }
    printer.print(&Deleted(deleted))?;
    failures.finish()
}

#[derive(Serialize)]
struct Deleted<'a>(Vec<Group<'a>>);

#[derive(Serialize)]
struct Group<'a> {
    name: &'a str,
    bookmarks: u64,
    topics: Vec<String>,
}

impl fmt::Display for Deleted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|Group { name, bookmarks, topics }| {
            writeln!(f, "deleted group {name:?}, with {}", in_words(*bookmarks, topics))
        })
    }
}
