//! Reads a topic's partitions in turn, for pages, event streams and sockets alike.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tidelog_protocol::batch::Record;
use tidelog_protocol::json::Shown;
use tidelog_protocol::{Error, ErrorKind, Isolation, Offset, Position, Resource, Result, Right};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::cursor::Cursor;
use super::outages::{Outages, outage_of};
use super::place::Place;
use super::reading::{Reading, begin, check_count};
use super::request::Caller;
use super::sheet::{Format, Missed, Sheet};
use crate::net::Purse;
use tidelog_broker::access::{Access, Direction};
use tidelog_broker::filter::{Filter, Shift};
use tidelog_broker::{FetchBudget, Fetched, Start, Topic};

/// A sheet is shared among at most this many partitions at a time, since a few records cost a whole batch.
const SHARES: usize = 16;
const READ_BYTES: u64 = 256 << 10;
/// Having read this much, a sheet ends with what it has.
const MAX_READ_BYTES: u64 = 32 << 20;
/// How often a reader who waits looks for new partitions.
const RECHECK_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Reader {
    topic: Arc<Topic>,
    isolation: Isolation,
    pub cursor: Cursor,
    pub filter: Filter,
    /// As of the last read.
    pub outages: Outages,
}

impl Reader {
    pub async fn open(caller: &Caller, topic: String, query: Reading) -> Result<Reader> {
        caller.broker.require(Right::Read, Resource::Topic, &topic)?;
        let bookmarks = match query.group.clone().filter(|_| query.cursor.is_none()) {
            Some(group) => {
                caller
                    .broker
                    .run(move |it| it.group(&group).map(|it| it.bookmarks()))
                    .await?
                    .committed()
                    .await?
            }
            None => Vec::new(),
        };
        caller
            .read(false, move |broker| {
                let isolation =
                    if query.uncommitted { Isolation::Uncommitted } else { Isolation::Committed };
                let topic = broker.topic(&topic, "")?;
                let filter = Filter::parse(&query.filter)?;
                let cursor = match &query.cursor {
                    Some(text) => Cursor::parse(text)?,
                    None => begin(broker, &topic, isolation, &query, bookmarks)?,
                };
                if cursor.topic != topic.def.id {
                    return Err(ErrorKind::TopicNotFound.because(
                        "the cursor is of another topic, or of one that was deleted and made again",
                    ));
                }
                let mut reader =
                    Reader { topic, isolation, cursor, filter, outages: Outages::default() };
                reader.refresh(broker).map(|()| reader)
            })
            .await
    }

    /// What there is to read, or else nothing at the deadline, when the broker stops, or when a
    /// partition leaves service or returns. It is safe to cancel.
    pub async fn next(
        &mut self,
        caller: &Caller,
        format: Format,
        deadline: Instant,
    ) -> Result<Sheet> {
        let (mut lacked, outages) = (0, self.outages.clone());
        let mut missing_paths = None;
        loop {
            let rights_changed = caller.broker.rights_changed();
            let paced = caller.stop.run_until_cancelled(caller.broker.pace(Direction::Fetch)).await;
            let (mut purse, mut this) =
                (Purse::open(&caller.front.peer.replies, lacked).await, self.clone());
            let read = move |it: &Access| {
                this.read(it, format, &mut purse).map(|sheet| (sheet, purse.lacked(), this))
            };
            let mut sheet;
            (sheet, lacked, *self) = caller.read(!self.filter.picks_all(), read).await?;
            missing_paths = missing_in_both(missing_paths, sheet.missing_paths.take());
            sheet.missing_paths.clone_from(&missing_paths);
            let has_news = !sheet.is_empty() || self.outages != outages;
            if has_news || paced.is_none() || (lacked == 0 && Instant::now() >= deadline) {
                return Ok(sheet);
            }
            if sheet.is_at_end {
                let places = self.readable_places();
                let waits = places.map(|it| {
                    self.topic.readable_past(it.partition, it.offset, it.epoch, self.isolation)
                });
                let mut waits: FuturesUnordered<_> = waits.collect::<Result<_>>()?;
                tokio::select! {
                    _ = timeout_at(Instant::now() + RECHECK_INTERVAL, waits.next()) => {}
                    () = rights_changed => {}
                    () = sleep_until(deadline) => return Ok(sheet),
                    () = caller.stop.cancelled() => return Ok(sheet),
                }
            }
        }
    }

    fn read(&mut self, broker: &Access, format: Format, purse: &mut Purse) -> Result<Sheet> {
        self.refresh(broker)?;
        let (mut sheet, count) =
            (Sheet::new(format, self.topic.def.partitions()), self.cursor.places.len());
        let share = format.max_records.div_ceil(count.min(SHARES) as u32);
        let (mut at_end, mut read_bytes, filter) = (0, 0, self.filter_in_force());
        let topic = Arc::clone(&self.topic);
        let mut shift = Shift::new(&filter, topic.def.name());
        while at_end < count && sheet.records < format.max_records && read_bytes < MAX_READ_BYTES {
            let up_to = format.max_records.min(sheet.records + share);
            let turn = match self.take_turn(broker, up_to, &mut sheet, purse, &mut shift) {
                Ok(turn) => turn,
                Err(error) => match self.note_outage(broker, error) {
                    Ok(()) => continue,
                    Err(error) if sheet.is_empty() => return Err(error),
                    // It comes again with the next read.
                    Err(_) => break,
                },
            };
            if turn.has_moved || turn.is_at_end {
                self.cursor.places.rotate_left(1);
            }
            (at_end, read_bytes) =
                (if turn.is_at_end { at_end + 1 } else { 0 }, read_bytes + turn.read_bytes);
            if turn.is_full || shift.is_over() {
                break;
            }
            // The batches have been dropped.
            purse.refund();
            purse.spend(sheet.bytes.len() as u64);
        }
        sheet.is_at_end = at_end == count
            || self
                .readable_places()
                .all(|it| self.topic.ends_at(it.partition, it.offset, it.epoch, self.isolation));
        sheet.missing_paths = shift.missing_paths();
        if sheet.records > 0 {
            broker.note_sent(&self.topic, sheet.records.into(), sheet.bytes.len() as u64);
        }
        Ok(sheet)
    }

    /// Whether its cursor can move past records that it does not give.
    pub fn can_skip(&self) -> bool {
        !self.filter_in_force().picks_all()
    }

    fn filter_in_force(&self) -> Filter {
        self.filter.clone().not_before(self.cursor.not_before)
    }

    fn readable_places(&self) -> impl Iterator<Item = &Place> {
        self.cursor.places.iter().filter(|it| !self.outages.contains(it.partition))
    }

    /// Takes in partitions that have been added, and finds out which are out of service.
    fn refresh(&mut self, broker: &Access) -> Result<()> {
        self.topic = broker.topic(self.topic.def.name(), &self.cursor.topic.to_string())?;
        let Cursor { is_whole, places, .. } = &mut self.cursor;
        if *is_whole {
            check_count(self.topic.def.partitions() as usize)?;
            for partition in places.len() as u32..self.topic.def.partitions() {
                places.push_back(Place::find(broker, &self.topic, partition, Start::default())?);
            }
        }
        self.outages = Outages::default();
        for place in places.iter() {
            if let Some(outage) = outage_of(broker, &self.topic, place.partition) {
                self.outages.add(place.partition, outage, places.len())?;
            }
        }
        Ok(())
    }

    /// Leaves the first partition out if the read that failed with `error` has taken it out of
    /// service. Any other failure is the whole reader's.
    fn note_outage(&mut self, broker: &Access, error: Error) -> Result<()> {
        let partition = self.cursor.places[0].partition;
        let outage = outage_of(broker, &self.topic, partition).ok_or(error)?;
        self.outages.add(partition, outage, self.cursor.places.len())
    }

    /// Reads the first partition until the sheet has `up_to` records.
    fn take_turn(
        &mut self,
        broker: &Access,
        up_to: u32,
        sheet: &mut Sheet,
        purse: &mut Purse,
        shift: &mut Shift,
    ) -> Result<Turn> {
        if self.outages.contains(self.cursor.places[0].partition) {
            return Ok(Turn { is_at_end: true, ..Turn::default() });
        }
        self.cursor.places[0].resolve(broker, &self.topic, self.isolation)?;
        let Place { partition, offset, epoch, .. } = self.cursor.places[0];
        let from = Start { position: Position::Offset(offset), epoch, isolation: self.isolation };
        let room =
            FetchBudget { max_bytes: READ_BYTES, may_use: Box::new(|bytes| purse.spend(bytes)) };
        let fetched = match broker.read(&self.topic)?.fetch(partition, from, room) {
            Ok(fetched) => fetched,
            Err(error) => {
                let ErrorKind::OffsetOutOfRange { requested, start, .. } = error.kind() else {
                    return Err(error);
                };
                if requested >= start {
                    return Err(error);
                }
                self.cursor.places[0].offset = start;
                let missed =
                    Missed { partition, from: requested.0, to: start.0, tombstones: false };
                sheet.miss(missed, &self.cursor);
                return Ok(Turn { has_moved: true, ..Turn::default() });
            }
        };
        self.cursor.places[0].epoch = fetched.epoch;
        if self.cursor.places[0].note_compaction(fetched.compacted) {
            let (from, to) = (offset.0, fetched.compacted.purged_to.0);
            sheet.miss(Missed { partition, from, to, tombstones: true }, &self.cursor);
        }
        let sent = sheet.bytes.len();
        let left_over = self.copy(broker, &fetched, up_to, sheet, purse, shift)?;
        let next = left_over.unwrap_or(fetched.next);
        self.cursor.places[0].offset = next;
        if self.can_skip() {
            broker.note_sifted(fetched.bytes_before(next), (sheet.bytes.len() - sent) as u64);
        }
        Ok(Turn {
            has_moved: (next, fetched.epoch) != (offset, epoch),
            is_at_end: next >= fetched.end,
            is_full: purse.lacked() > 0 || (left_over.is_some() && sheet.records < up_to),
            read_bytes: fetched.entries.iter().map(|it| it.head.entry_len()).sum(),
        })
    }

    /// Returns the offset of the first record that it has left out.
    fn copy(
        &mut self,
        broker: &Access,
        fetched: &Fetched,
        up_to: u32,
        sheet: &mut Sheet,
        purse: &mut Purse,
        shift: &mut Shift,
    ) -> Result<Option<Offset>> {
        let (topic, cursor) = (self.topic.def.name(), &mut self.cursor);
        for entry in fetched.visible() {
            let left_over = broker.find_record(entry, |_, record| {
                let Record { offset, event_time, key, value, headers, .. } = record;
                if offset < fetched.from {
                    return None;
                }
                let (partition, append_time) =
                    (cursor.places[0].partition, entry.head.stamp.append_time);
                match shift.picks(&record, append_time) {
                    Some(true) => {}
                    verdict => return verdict.is_none().then_some(offset),
                }
                let shown = Shown {
                    topic,
                    partition,
                    offset,
                    event_time,
                    append_time,
                    key,
                    value,
                    headers,
                };
                cursor.places[0].offset = offset + 1;
                let is_taken =
                    sheet.records < up_to && sheet.push(&shown, cursor, |bytes| purse.spend(bytes));
                (!is_taken).then_some(offset)
            })?;
            if left_over.is_some() {
                return Ok(left_over);
            }
        }
        Ok(None)
    }
}

/// `None` stands for a read that judged no record.
fn missing_in_both(a: Option<Vec<String>>, b: Option<Vec<String>>) -> Option<Vec<String>> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.into_iter().filter(|path| b.contains(path)).collect()),
        (a, b) => a.or(b),
    }
}

/// What came of one partition's turn.
#[derive(Default)]
struct Turn {
    has_moved: bool,
    is_at_end: bool,
    /// Whether the sheet can take no more.
    is_full: bool,
    read_bytes: u64,
}
