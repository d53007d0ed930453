//! Repairs on the simulated disk.
