//! The log on a simulated machine.
