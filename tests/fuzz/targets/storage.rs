#![no_main]

#[macro_use]
mod harness;

fuzz!(tidelog_broker::offline::fuzz::check);
