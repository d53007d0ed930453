//! The Tidelog message broker, as a library.

mod disk;
mod log;
