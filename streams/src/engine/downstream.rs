//! The stateless functions between a job's inputs, steps and outputs, each of which calls the next.

use std::sync::{Arc, OnceLock};

use super::collector::Collector;
use crate::Result;

type Take<T> = Box<dyn Fn(T, &mut Collector) -> Result<()> + Send + Sync>;

/// The function that takes a stream's elements. It is attached after the stream was made, when the
/// job says what comes next. If none is ever attached, the elements are dropped.
pub struct Downstream<T>(Arc<OnceLock<Take<T>>>);

impl<T> Downstream<T> {
    pub(crate) fn new() -> Downstream<T> {
        Downstream(Arc::default())
    }

    pub fn attach(self, take: impl Fn(T, &mut Collector) -> Result<()> + Send + Sync + 'static) {
        assert!(self.0.set(Box::new(take)).is_ok(), "a stream is used up by its one successor");
    }

    pub fn is_attached(&self) -> bool {
        self.0.get().is_some()
    }

    /// Passes on an element, which keeps the time of the element that it was made from.
    #[inline]
    pub fn pass(&self, element: T, out: &mut Collector) -> Result<()> {
        self.0.get().map_or(Ok(()), |take| take(element, out))
    }

    /// Passes on a step's result, which has a time of its own.
    #[inline]
    pub fn emit(&self, element: T, time: i64, out: &mut Collector) -> Result<()> {
        out.current.time = time;
        self.pass(element, out)
    }
}

impl<T> Clone for Downstream<T> {
    fn clone(&self) -> Self {
        Downstream(Arc::clone(&self.0))
    }
}
