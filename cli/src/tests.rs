//! What holds for every command.

use clap::{Command, CommandFactory, Parser};

use crate::Cli;

/// Every command and subcommand, with the words that invoke it.
fn commands() -> Vec<(String, Command)> {
    let mut all = vec![("tidelog".to_owned(), Cli::command())];
    let mut next = 0;
    while let Some((path, command)) = all.get(next).cloned() {
        let subcommands = command.get_subcommands();
        all.extend(subcommands.map(|sub| (format!("{path} {}", sub.get_name()), sub.clone())));
        next += 1;
    }
    all
}

/// The words of each `tidelog` invocation in some lines of shell.
fn invocations(script: &str) -> Vec<Vec<String>> {
    let mut found = Vec::new();
    for line in script.replace("\\\n", " ").lines() {
        let mut quoted = false;
        let words = line.split(|c| {
            quoted ^= c == '\'' || c == '"';
            c == ' ' && !quoted
        });
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        for part in words.split(|word| ["|", "&&", "&", ">", "<", "#"].contains(word)) {
            let part = part.iter().skip_while(|word| word.contains('='));
            let part: Vec<_> = part.map(|word| word.trim_matches(['\'', '"']).to_owned()).collect();
            found.extend(part.first().is_some_and(|word| word == "tidelog").then_some(part));
        }
    }
    found
}

#[test]
fn no_flags_clash() {
    Cli::command().debug_assert();
}

#[test]
fn every_help_has_an_example_of_its_command_that_parses() {
    for (path, command) in commands() {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples = invocations(&help);
        assert!(examples.iter().any(|words| words.join(" ").starts_with(&path)), "{path}");
        for words in examples {
            Cli::try_parse_from(&words).unwrap_or_else(|error| panic!("{words:?}: {error}"));
        }
    }
}

#[test]
fn every_command_and_argument_is_explained() {
    for (path, command) in commands() {
        assert!(command.get_about().is_some(), "{path}");
        for argument in command.get_arguments() {
            assert!(argument.get_help().is_some(), "{path}: {}", argument.get_id());
        }
    }
}
