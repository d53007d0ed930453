//! Turns files and standard input into records.
