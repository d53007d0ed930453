//! `tidelog completions`.

use anyhow::Result;
use clap_complete::Shell;

use crate::report;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog completions bash > ~/.local/share/bash-completion/completions/tidelog
  tidelog completions fish > ~/.config/fish/completions/tidelog.fish")]
pub struct Args {
    /// The shell to write the script for
    shell: Shell,
}

pub fn run(args: Args, mut root: clap::Command) -> Result<()> {
    // The generator panics if a write fails, so it gets a buffer and not the pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut root, "tidelog", &mut script);
    report::write_stdout(&script)
}
