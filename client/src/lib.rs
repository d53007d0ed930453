//! The async client of the Tidelog message broker.
