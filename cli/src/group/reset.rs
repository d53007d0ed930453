//! `tidelog group reset`.

use anyhow::Result;
use serde_json::json;
use tidelog_client::{Admin, DeletedGroup};

use super::contents::{GroupContents, in_words};
use crate::confirm::Confirm;
use crate::report::Printer;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog group reset billing --yes")]
pub struct Args {
    /// The group
    group: String,
    #[command(flatten)]
    confirm: Confirm,
}

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let name = &args.group;
    let found = GroupContents::of(admin, name).await?;
    args.confirm.ask(&format!(
        "delete {} of group {name:?}, so that it reads from the start again",
        in_words(found.bookmarks, &found.topics)
    ))?;
    let DeletedGroup { bookmarks, job_topics: topics, .. } = admin.reset_group(name).await?;
    printer.print(
        json!({ "name": name, "bookmarks": bookmarks, "topics": topics }),
        format!(
            "deleted {}; group {name:?} will read from the start\n",
            in_words(bookmarks, &topics)
        ),
    )
}
