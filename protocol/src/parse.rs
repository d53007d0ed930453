//! Reads resources and rights from their names.

use std::str::FromStr;

use crate::{Error, ErrorKind, Resource, Right};

fn named<T: Copy>(
    noun: &str,
    text: &str,
    all: &[T],
    name: fn(T) -> &'static str,
) -> Result<T, Error> {
    all.iter().copied().find(|it| name(*it).eq_ignore_ascii_case(text)).ok_or_else(|| {
        let names: Vec<_> = all.iter().copied().map(name).collect();
        ErrorKind::InvalidArgument.because(format!("{noun} is one of {}", names.join(", ")))
    })
}

impl FromStr for Resource {
    type Err = Error;

    fn from_str(text: &str) -> Result<Resource, Error> {
        named("a resource", text, Resource::NAMED, Resource::as_str)
    }
}

impl FromStr for Right {
    type Err = Error;

    fn from_str(text: &str) -> Result<Right, Error> {
        named("a right", text, Right::ALL, Right::as_str)
    }
}
