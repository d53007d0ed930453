#![no_main]

#[macro_use]
mod harness;

fuzz!(tidelog_server::fuzz::grpc);
