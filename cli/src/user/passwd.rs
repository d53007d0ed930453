//! `tidelog user passwd`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use tidelog_broker::offline::Folder;
use tidelog_client::UserChange;

use super::password::NewPassword;
use crate::connection::Connection;
use crate::report::Printer;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog user passwd billing --user admin
  tidelog user passwd admin --data-dir /var/lib/tidelog")]
pub struct Args {
    /// The user
    name: String,
    #[command(flatten)]
    password: NewPassword,
    /// Change it in this folder of a stopped broker, with no login; for a lost password
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

pub async fn run(args: Args, connection: &Connection, printer: Printer) -> Result<()> {
    let name = &args.name;
    if let Some(path) = &args.data_dir {
        Folder::open(path)?.reset_password(name, &args.password.get(name)?)?;
    } else {
        let admin = connection.admin().await?;
        admin.alter_user(name, UserChange::new().password(args.password.get(name)?)).await?;
    }
    printer.print(json!({ "name": name }), format!("changed the password of user {name:?}\n"))
}
