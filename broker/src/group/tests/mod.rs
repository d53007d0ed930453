//! The coordinator, with model members.
