//! Starting, configuring and stopping the broker.

mod config;
mod descriptors;
mod shutdown;
mod startup;
