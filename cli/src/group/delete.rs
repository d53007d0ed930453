//! `tidelog group delete`. If one group cannot be deleted, the others still are.

use anyhow::Result;
use serde_json::json;
use tidelog_client::{Admin, DeletedGroup};

use super::contents::{GroupContents, in_words};
use crate::confirm::Confirm;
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

pub async fn run(mut args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    args.groups.sort();
    args.groups.dedup();
    let mut failures = Failures::default();
    let mut found = Vec::new();
    for name in &args.groups {
        found.extend(failures.check(GroupContents::of(admin, name).await).map(|it| (&**name, it)));
    }
    let names = human::names("group", &Vec::from_iter(found.iter().map(|(name, _)| *name)));
    let topics = Vec::from_iter(found.iter().flat_map(|(_, it)| it.topics.clone()));
    let bookmarks = found.iter().map(|(_, it)| it.bookmarks).sum();
    let effect = format!("delete {names}, with {}", in_words(bookmarks, &topics));
    if !found.is_empty() && failures.check(args.confirm.ask(&effect)).is_none() {
        return failures.finish();
    }
    let (mut rows, mut text) = (Vec::new(), String::new());
    for (name, _) in found {
        let Some(deleted) = failures.check(admin.reset_group(name).await) else { continue };
        let DeletedGroup { bookmarks, job_topics: topics, .. } = deleted;
        text += &format!("deleted group {name:?}, with {}\n", in_words(bookmarks, &topics));
        rows.push(json!({ "name": name, "bookmarks": bookmarks, "topics": topics }));
    }
    printer.print(rows, text)?;
    failures.finish()
}
