//! Starting, configuring and stopping the broker.
