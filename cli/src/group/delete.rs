//! `tidelog group delete`. A group that cannot be deleted does not save the others.

use std::fmt;

use anyhow::Result;
use serde::Serialize;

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
    let (mut doomed, mut bookmarks) = (Vec::new(), 0);
    for name in &args.groups {
        if let Some(found) = failures.check(super::bookmarks_to_delete(&admin, name).await) {
            bookmarks += found;
            doomed.push(name.as_str());
        }
    }
    let (names, bookmarks) = (human::names("group", &doomed), human::count(bookmarks, "bookmark"));
    let effect = format!("delete {names}, with {bookmarks}");
    if !doomed.is_empty() && failures.check(args.confirm.ask(&effect)).is_none() {
        return failures.finish();
    }
    let mut deleted = Vec::new();
    for name in doomed {
        let bookmarks = failures.check(admin.delete_group(name, &[]).await);
        deleted.extend(bookmarks.map(|bookmarks| Group { name, bookmarks }));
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
}

impl fmt::Display for Deleted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|Group { name, bookmarks }| {
            writeln!(f, "deleted group {name:?}, with {}", human::count(*bookmarks, "bookmark"))
        })
    }
}
