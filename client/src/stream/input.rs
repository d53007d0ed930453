//! What a job reads, and how a record becomes a value with a time.

use serde::de::DeserializeOwned;
use tidelog_streams::TopologyBuilder;
use tidelog_streams::engine::{Collector, InputNode, InputPartition, RecordTimes};

use super::decode::{self, Decode};
use super::{Failure, Message, Stream, Time};
use crate::debug::brief_debug;
use crate::{Record, Result, Source, Timestamp};

type Ingest = Box<dyn Fn(&Record, &mut InputPartition, &mut Collector) -> Result<()> + Send + Sync>;
type TimeOf<T> = Box<dyn Fn(&T) -> Option<Timestamp> + Send + Sync>;

/// An input of any type, as a running job uses it.
pub(super) struct InputReader {
    pub source: Source,
    /// Decodes a record, and passes the value into the job.
    pub ingest: Ingest,
}

/// What a job does with a record that it cannot decode.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Undecodable {
    /// Fails with [`Undecodable`](crate::ErrorKind::Undecodable). No bookmark passes the record.
    #[default]
    Stop,
    /// Counts the record, and goes on.
    Skip,
    /// Copies the record to this topic, with the reason in the header `tidelog.error`, and goes on.
    SendTo(String),
}

/// A topic as a stream of `T`. Its [`Source`] says where it begins and ends.
#[must_use]
pub struct Input<T> {
    source: Source,
    decode: Decode<T>,
    time: Option<Time>,
    time_of: Option<TimeOf<T>>,
    filter: String,
    undecodable: Undecodable,
    /// Whether a tombstone that cannot be decoded is passed over, instead of being undecodable.
    skips_tombstones: bool,
}

impl<T: 'static> Input<T> {
    /// Each record's value as JSON. A tombstone is `null`, so an `Option` sees it. For a type that
    /// cannot be `null` it is passed over, and counted in the [`Summary`](super::Summary).
    pub fn json(source: impl Into<Source>) -> Input<T>
    where
        T: DeserializeOwned,
    {
        Input { skips_tombstones: true, ..Input::with(source, decode::json) }
    }

    /// Whatever `decode` makes of each record.
    pub fn with(
        source: impl Into<Source>,
        decode: impl Fn(&Record) -> Result<T, Failure> + Send + Sync + 'static,
    ) -> Input<T> {
        let source = source.into();
        let decode: Decode<T> = Box::new(decode);
        let (time, time_of, filter, undecodable, skips_tombstones) = Default::default();
        Input { source, decode, time, time_of, filter, undecodable, skips_tombstones }
    }

    /// Sets the clock that windows go by. Without one, records have their event time but there is
    /// no watermark, so a time window or a join is refused.
    pub fn time(self, time: Time) -> Input<T> {
        Input { time: Some(time), ..self }
    }

    /// Takes the event time from the value, instead of from the record. A time that may be
    /// unreadable is best parsed as the value is decoded.
    pub fn event_time(self, time: impl Fn(&T) -> Timestamp + Send + Sync + 'static) -> Input<T> {
        self.optional_event_time(move |value| Some(time(value)))
    }

    /// Like [`Input::event_time`], for values that may hold no time, as a tombstone does not. Such a
    /// value takes its record's event time, and moves no watermark.
    pub fn optional_event_time(
        self,
        time: impl Fn(&T) -> Option<Timestamp> + Send + Sync + 'static,
    ) -> Input<T> {
        Input { time_of: Some(Box::new(time)), ..self }
    }

    /// Has the broker send only the records that [a filter](crate::ConsumerBuilder::filter) picks.
    /// The other records move no watermark.
    pub fn filter(self, expression: impl Into<String>) -> Input<T> {
        Input { filter: expression.into().trim().into(), ..self }
    }

    /// What to do with a record that cannot be decoded. The default is to stop.
    pub fn undecodable(self, policy: Undecodable) -> Input<T> {
        Input { undecodable: policy, ..self }
    }

    pub(super) fn add_to(self, builder: &TopologyBuilder) -> (Stream<T>, InputReader) {
        let Input { source, decode, time, time_of, filter, undecodable, skips_tombstones } = self;
        let (stream, downstream) =
            builder.add_input(InputNode { topic: source.topic.clone(), time, filter });
        let stops = undecodable == Undecodable::Stop;
        let rejects = match undecodable {
            Undecodable::SendTo(topic) => Some(builder.add_output(topic)),
            _ => None,
        };
        let ingest = move |record: &Record, state: &mut InputPartition, out: &mut Collector| {
            let value = match decode(record) {
                Ok(value) => value,
                Err(_) if skips_tombstones && record.value().is_none() => {
                    out.contents.counts.tombstones += 1;
                    return Ok(());
                }
                Err(why) if stops => return Err(decode::undecodable(record, why)),
                Err(why) => {
                    reject(record, &why, rejects, out);
                    return Ok(());
                }
            };
            let event_time = time_of.as_ref().map_or(Some(record.event_time()), |of| of(&value));
            let times = RecordTimes {
                event_time: event_time.unwrap_or(record.event_time()).0,
                append_time: record.append_time().0,
                is_fallback: event_time.is_none(),
            };
            state.admit(times, out);
            downstream.pass(value, out)
        };
        (stream, InputReader { source, ingest: Box::new(ingest) })
    }
}

#[cold]
fn reject(record: &Record, why: &Failure, output: Option<usize>, out: &mut Collector) {
    let error = decode::undecodable(record, why);
    if let Some(output) = output {
        let reason = Some(error.to_string().into_bytes());
        out.write(output, Message::from(record).header("tidelog.error", reason));
    }
    out.contents.counts.undecodable += 1;
    out.contents.undecodable.get_or_insert(error);
}

brief_debug!(Input<T>, source: source);
