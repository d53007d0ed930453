//! Starting, configuring and stopping the broker.

mod config;
mod shutdown;
mod startup;
