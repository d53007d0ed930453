//! The command line, as a script or a person uses it.
