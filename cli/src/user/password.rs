//! Reads a new password from the terminal or from standard input.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Error, Result, ensure};
use rpassword::prompt_password;

use crate::{escape, exit};

/// The most bytes that are read from standard input. No valid password is this long.
const MAX_BYTES: u64 = 8 << 10;

/// Flatten this into a command's arguments.
#[derive(clap::Args)]
pub struct NewPassword {
    /// Read the new password from standard input, without its line end, instead of asking
    #[arg(long)]
    password_stdin: bool,
}

impl NewPassword {
    pub fn get(&self, user: &str) -> Result<String> {
        if self.password_stdin {
            let mut bytes = Vec::new();
            io::stdin()
                .take(MAX_BYTES)
                .read_to_end(&mut bytes)
                .context("cannot read standard input")?;
            return tidelog_config::password_in(&bytes).map_err(Error::msg);
        }
        if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
            return Err(exit::usage(
                "there is no terminal to ask for a password on; give it with --password-stdin",
            ));
        }
        let ask = |prompt| prompt_password(prompt).context("cannot ask for a password");
        let password = ask(format!("New password of {}: ", escape::line(user)))?;
        ensure!(
            ask("The same again: ".to_owned())? == password,
            "the two differ; nothing was changed"
        );
        Ok(password)
    }
}
