//! The gRPC API, through nothing but its generated stubs.
