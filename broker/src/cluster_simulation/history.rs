//! The history of one seed, with the brokers' own logs, for whoever has to find out why it fails.

use std::fmt::{self, Write};
use std::sync::Arc;

use parking_lot::Mutex;

use tracing::field::Field;
use tracing::{Event, Metadata, Subscriber, span};

use super::time::Time;

#[derive(Clone, Default)]
pub struct History {
    pub time: Time,
    pub text: Arc<Mutex<String>>,
}

impl History {
    pub fn add(&self, line: fmt::Arguments) {
        let seconds = self.time.elapsed().as_secs_f64();
        writeln!(self.text.lock(), "{seconds:7.3} {line}").expect("a string takes any text");
    }
}

impl Subscriber for History {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn event(&self, event: &Event) {
        let mut fields = Vec::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            fields.push(format!("{field}={value:?}"))
        });
        self.add(format_args!("    {} {}", event.metadata().level(), fields.join(" ")));
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
