//! A value whose changes tasks can wait for. Unlike tokio's, it wakes them in an order that repeats, which
//! the simulation needs.

use event_listener::Event;
use parking_lot::RwLock;

#[derive(Default)]
pub struct Watch<T> {
    value: RwLock<T>,
    changed: Event,
}

impl<T: Clone> Watch<T> {
    pub fn new(value: T) -> Watch<T> {
        Watch { value: RwLock::new(value), changed: Event::new() }
    }

    pub fn get(&self) -> T {
        self.value.read().clone()
    }

    pub fn set(&self, value: T) {
        *self.value.write() = value;
        self.changed.notify(usize::MAX);
    }

    /// Returns the first value that passes `test`, which may be the present one.
    pub async fn wait_for(&self, test: impl Fn(&T) -> bool) -> T {
        loop {
            let (changed, value) = (self.changed.listen(), self.get());
            if test(&value) {
                return value;
            }
            changed.await;
        }
    }
}
