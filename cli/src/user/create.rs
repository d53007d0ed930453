//! `tidelog user create`.

use anyhow::Result;
use tidelog_client::{Admin, NewUser};

use super::list::to_json;
use super::password::NewPassword;
use crate::report::Printer;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog user create admin --admin
  tidelog user create billing --password-stdin --user admin < password.txt")]
pub struct Args {
    /// Its name
    name: String,
    #[command(flatten)]
    password: NewPassword,
    /// Give it no password, so that it needs a token or a client certificate
    #[arg(long, conflicts_with = "password_stdin")]
    no_password: bool,
    /// Let it do everything, which includes managing users
    #[arg(long)]
    admin: bool,
}

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let mut new = NewUser::new(&args.name).admin(args.admin);
    if !args.no_password {
        new = new.password(args.password.get(&args.name)?);
    }
    let user = admin.create_user(new).await?;
    let name = &user.name;
    let text = match user.admin {
        true => format!(
            "created admin {name:?}; every command now needs a login, such as --user with TIDELOG_PASSWORD\n"
        ),
        false => format!(
            "created user {name:?}, who may do only what rules allow; add one with `tidelog acl grant`\n"
        ),
    };
    printer.print(to_json(&user), text)
}
