//! End-to-end tests: the real binary, real files and real sockets, linked as one test program.

mod access;
mod backup;
mod bench;
mod cli;
mod client;
mod cluster;
mod daemon;
mod fixture;
mod grpc;
mod harness;
mod http;
mod kafka;
mod pipeline;
mod produce;
mod readme;
mod stream;
