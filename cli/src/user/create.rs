//! `tidelog user create`.

use anyhow::Result;
use tidelog_client::NewUser;

use super::Summary;
use super::password::NewPassword;
use crate::connection::Connection;
use crate::report::{Done, Printer};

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

pub async fn run(args: Args, connection: &Connection, printer: Printer) -> Result<()> {
    let admin = connection.connect().await?.admin();
    let mut new = NewUser::new(&args.name).admin(args.admin);
    if !args.no_password {
        new = new.password(args.password.get(&args.name)?);
    }
    let user = admin.create_user(new).await?;
    let text = match user.admin {
        true => format!(
            "created admin {:?}; every command now needs a login, such as --user with TIDELOG_PASSWORD",
            user.name
        ),
        false => format!(
            "created user {:?}, who may do only what rules allow; add one with `tidelog acl grant`",
            user.name
        ),
    };
    printer.print(&Done { fields: Summary::from(user), text })
}
