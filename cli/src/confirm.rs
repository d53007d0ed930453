//! Asks before a change that cannot be undone.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result, bail};

use crate::escape;

/// Flatten this into a command's arguments.
#[derive(Clone, Copy, clap::Args)]
pub struct Confirm {
    /// Go ahead without asking; needed when there is no terminal
    #[arg(short, long)]
    yes: bool,
}

impl Confirm {
    /// Whether the user has agreed in advance.
    pub fn is_given(self) -> bool {
        self.yes
    }

    /// Fails unless the user agrees to `effect`, which completes the sentence "This will …".
    pub fn ask(self, effect: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        // Standard error must be a terminal too, or the unseen question would look like a hang.
        if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
            bail!("this would {effect}; there is no terminal to ask on, so pass --yes to go ahead");
        }
        let mut answer = String::new();
        write!(io::stderr(), "This will {}. Go ahead? [y/N] ", escape::line(effect))
            .and_then(|()| io::stdin().read_line(&mut answer))
            .context("cannot ask for confirmation")?;
        if !answer.ends_with('\n') {
            let _ = writeln!(io::stderr());
        }
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => bail!("cancelled; nothing was changed"),
        }
    }
}
