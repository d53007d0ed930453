//! Runs the real binary in a folder and on a port of its own.
