//! Starts a producer.

use std::time::Duration;

use super::options::{Acks, Options};
use crate::{Client, Compression, Producer};

/// Makes a [`Producer`] with options. It comes from [`Client::producer_builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ProducerBuilder {
    client: Client,
    options: Options,
}

impl Client {
    /// Starts a producer with the default options.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn producer(&self) -> Producer {
        self.producer_builder().build()
    }

    /// Prepares a producer with other options.
    pub fn producer_builder(&self) -> ProducerBuilder {
        ProducerBuilder { client: self.clone(), options: Options::default() }
    }
}

impl ProducerBuilder {
    /// What an acknowledgement waits for. The default is [`Acks::All`].
    pub fn acks(mut self, acks: Acks) -> Self {
        self.options.acks = acks;
        self
    }

    /// How batches are compressed. By default they are not.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.options.compression = compression;
        self
    }

    /// How long a batch that is not full waits for more records, up to an hour. By default it does
    /// not, and grows only while an earlier batch of its partition is in flight.
    pub fn linger(mut self, linger: Duration) -> Self {
        self.options.linger = linger.min(Duration::from_secs(3600));
        self
    }

    /// The size, before compression, at which a batch is full: about 1 MiB by default, and never
    /// more than the topic allows. A larger record travels alone.
    pub fn batch_bytes(mut self, bytes: usize) -> Self {
        self.options.batch_bytes = bytes;
        self
    }

    /// [`Producer::send`] waits while unanswered batches take up this much. The default is 64 MiB.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.options.buffer_bytes = bytes.max(1);
        self
    }

    /// How often to look for added partitions and changed limits. The default is 5 seconds.
    pub fn refresh_interval(mut self, interval: Duration) -> Self {
        self.options.refresh_interval = interval;
        self
    }

    /// Makes the first failure final: every record that has not been sent yet fails, and so does
    /// every later `send`. No partition then holds a record that was sent after one that it lacks.
    pub fn stop_on_failure(mut self, stop: bool) -> Self {
        self.options.stop_on_failure = stop;
        self
    }

    /// Whether batches are numbered, so that one whose answer was lost can be sent again without
    /// being stored twice. They are by default. Otherwise such a batch fails with
    /// [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown).
    pub fn idempotent(mut self, idempotent: bool) -> Self {
        self.options.idempotent = idempotent;
        self
    }

    /// How long a batch is tried for, from when it is first ready to be sent: 2 minutes by default,
    /// and at most 12 hours, since the broker forgets a silent producer after a day.
    pub fn delivery_timeout(mut self, timeout: Duration) -> Self {
        self.options.delivery_timeout = timeout.min(Duration::from_secs(12 * 3600));
        self
    }

    /// How long a transaction may stay open before the broker aborts it. By default that is the
    /// broker's choice, which is a minute unless set otherwise.
    pub fn transaction_timeout(mut self, timeout: Duration) -> Self {
        self.options.transaction_timeout = Some(timeout);
        self
    }

    /// Starts the producer.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn build(self) -> Producer {
        Producer::start(self.client, self.options)
    }

    /// Starts the producer that a transactional one writes with. Also returns the transaction
    /// timeout, if one was set.
    pub(crate) fn build_for_transactions(self) -> (Producer, Option<Duration>) {
        let options = Options { is_transactional: true, stop_on_failure: true, ..self.options };
        (Producer::start(self.client, options), options.transaction_timeout)
    }
}
