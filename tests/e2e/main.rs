//! End-to-end tests: the real binary, real files and real sockets, linked as one test program.

mod bench;
mod cli;
mod client;
mod daemon;
mod fixture;
mod grpc;
mod harness;
mod kafka;
mod pipeline;
mod produce;
mod readme;
