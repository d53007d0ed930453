//! `tidelog user alter`.

use anyhow::Result;
use tidelog_client::{Admin, UserChange};
use tidelog_config::units::parse_size;

use super::list::to_json;
use crate::report::Printer;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("change").required(true).multiple(true)))]
#[command(after_help = "\
Examples:
  tidelog user alter billing --produce-rate 10MiB --fetch-rate none
  tidelog user alter billing --admin")]
pub struct Args {
    /// The user
    name: String,
    /// The most bytes that it may append in a second, over all its connections, or none
    #[arg(long, value_name = "SIZE", group = "change", value_parser = rate)]
    produce_rate: Option<Rate>,
    /// The most bytes that it may fetch in a second, or none
    #[arg(long, value_name = "SIZE", group = "change", value_parser = rate)]
    fetch_rate: Option<Rate>,
    /// Let it do everything
    #[arg(long, group = "change")]
    admin: bool,
    /// Leave it only what its rules allow
    #[arg(long, group = "change", conflicts_with = "admin")]
    no_admin: bool,
}

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let mut change = UserChange::new();
    if let Some(Rate(bytes)) = args.produce_rate {
        change = change.produce_rate(bytes);
    }
    if let Some(Rate(bytes)) = args.fetch_rate {
        change = change.fetch_rate(bytes);
    }
    if args.admin || args.no_admin {
        change = change.admin(args.admin);
    }
    let user = admin.alter_user(&args.name, change).await?;
    printer.print(to_json(&user), format!("altered user {:?}\n", user.name))
}

/// A quota in bytes a second, or `None` for no limit.
#[derive(Clone)]
struct Rate(Option<u64>);

fn rate(text: &str) -> Result<Rate, String> {
    match parse_size(text.trim_end_matches("/s")) {
        _ if text.eq_ignore_ascii_case("none") => Ok(Rate(None)),
        Ok(0) => Err("a rate is above 0; to stop a user, revoke its rules".to_owned()),
        size => size.map(|bytes| Rate(Some(bytes))).map_err(|why| why.to_string()),
    }
}
