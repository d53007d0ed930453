#![no_main]
#![allow(dead_code, unused_imports, reason = "it is only a part of the command line")]

#[macro_use]
mod harness;

#[path = "../../../cli/src"]
mod cli {
    pub mod consume {
        pub mod format;
    }
    pub mod escape;
    pub mod exit;
    pub mod fuzz;
    pub mod input;
    pub mod position;
}

use cli::*;

fuzz!(cli::fuzz);
