//! The Tidelog message broker, as a library.
