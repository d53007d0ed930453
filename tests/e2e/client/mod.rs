//! The client crate against a running broker.
