//! The whole broker on a simulated machine.
