//! Cursors and replies, with the test in the place of the broker.

use std::future::poll_fn;
use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tidelog_proto::v1;
use tidelog_protocol::batch::{Builder, Producer};

use super::cursor::{Bound, Cursor, State, Tag};
use super::position::{FetchPosition, TopicRef};
use super::reply::Reply;
use crate::{Compression, ErrorKind, Offset, Position, Record, Reset, Result, Timestamp, Topic};

const PATIENCE: Duration = Duration::from_secs(60);

fn cursor_at(offset: u64) -> Cursor {
    let mut cursor = Cursor::new(Tag(3), TopicRef::of(&Topic::example(1)), 0);
    cursor.move_to(Some(FetchPosition { offset: Offset(offset), epoch: 1 }));
    cursor
}

fn bounded(offset: u64, bound: u64, existed: bool) -> Cursor {
    let mut cursor = cursor_at(offset);
    cursor.bound = Some(Bound { offset: Offset(bound), existed });
    cursor
}

fn reply(Range { start, end }: Range<u64>) -> v1::FetchResponse {
    let reply = v1::FetchResponse { epoch: 2, ..Default::default() };
    v1::FetchResponse { from_offset: start, next_offset: end, end_offset: end, ..reply }
}

fn refuse(cursor: &mut Cursor, kind: ErrorKind, reset: Reset) -> Result<Option<v1::Cursor>> {
    cursor.refused(kind.because("no"), reset, PATIENCE, Instant::now())
}

fn out_of_range(requested: u64) -> ErrorKind {
    ErrorKind::OffsetOutOfRange { requested: Offset(requested), start: Offset(50), end: Offset(90) }
}

#[tokio::test]
async fn a_cursor_resumes_after_the_last_record_yielded_in_the_epoch_of_its_reply() {
    let mut cursor = cursor_at(0);
    cursor.begin(&reply(0..10));
    for record in read(batch(b"tide", Compression::None), 0..3, 1000).await.unwrap() {
        cursor.yielded(&record);
    }
    let resume = v1::Position { epoch: 2, ..Position::Offset(Offset(3)).into() };
    assert_eq!(cursor.follow().from, Some(resume));
    let bookmark = cursor.bookmark().unwrap();
    assert_eq!((bookmark.offset, bookmark.epoch, &*bookmark.topic_id), (Offset(3), 2, "id"));
}

#[test]
fn replies_from_before_a_seek_are_not_expected() {
    let mut cursor = cursor_at(10);
    let (before, after) = (Tag(cursor.follow().tag), Tag(cursor.seek(None).unwrap().tag));
    assert_eq!((before.index(), after.index()), (3, 3));
    assert_eq!((cursor.expects(before), cursor.expects(after)), (false, true));
}

#[test]
fn a_bound_cuts_a_reply_short_but_never_moves_the_cursor_back() {
    assert_eq!(bounded(10, 15, true).begin(&reply(10..20)).0, Offset(10)..Offset(15));
    assert_eq!(bounded(18, 15, true).begin(&reply(18..20)).0, Offset(18)..Offset(18));
}

#[test]
fn a_bound_that_a_power_cut_took_is_not_waited_for_but_a_future_one_is() {
    for existed in [true, false] {
        let mut cursor = bounded(10, 15, existed);
        cursor.begin(&reply(8..8));
        assert_eq!(cursor.is_at_bound(), existed);
    }
}

#[test]
fn a_reset_counts_the_offsets_missed_up_to_where_reading_goes_on() {
    for (mut cursor, missed) in [(cursor_at(10), 45), (bounded(10, 20, true), 10)] {
        let again = refuse(&mut cursor, out_of_range(10), Reset::ToStart).unwrap().unwrap();
        assert_eq!(again.from, Some(Position::Start.into()));
        let first = cursor.begin(&reply(55..60)).1.unwrap();
        assert_eq!((first.from, first.offsets), (Offset(10), missed));
        assert_eq!(cursor.begin(&reply(60..70)).1, None);
    }
}

#[test]
fn an_offset_past_the_end_is_never_reset_nor_committed() {
    let mut cursor = cursor_at(100);
    assert!(refuse(&mut cursor, out_of_range(100), Reset::ToStart).is_err());
    assert_eq!((cursor.state, cursor.bookmark()), (State::Stopped, None));
}

#[test]
fn an_unavailable_partition_is_waited_for_and_a_long_wait_is_reported() {
    let (mut cursor, start) = (cursor_at(10), Instant::now());
    for (now, is_reported) in [(start, false), (start + PATIENCE, true)] {
        let outcome =
            cursor.refused(ErrorKind::Unavailable.because("no"), Reset::Fail, PATIENCE, now);
        assert_eq!((outcome.is_err(), cursor.state), (is_reported, State::Waiting));
    }
}

/// Ten records at offsets 0 to 9.
fn batch(value: &[u8], compression: Compression) -> Bytes {
    let mut builder = Builder::default();
    for time in 0..10 {
        let headers = [("a", Some(&b"b"[..])), ("a", None)];
        builder.push(Timestamp(time), None, Some(value), headers.into_iter());
    }
    builder.finish(compression, Producer::NONE)
}

async fn read(data: Bytes, wanted: Range<u64>, limit: u32) -> Result<Vec<Record>> {
    let batches = vec![v1::Batch { data, append_time: 77 }];
    let (cursor, wanted) = (cursor_at(0), Offset(wanted.start)..Offset(wanted.end));
    let mut reply =
        Reply::new(v1::FetchResponse { batches, ..reply(0..10) }, &cursor, wanted, limit);
    let mut records = Vec::new();
    while let Some(record) = poll_fn(|cx| reply.poll_next(cx)).await? {
        records.push(record);
    }
    Ok(records)
}

#[tokio::test]
async fn only_the_wanted_records_are_yielded_and_they_borrow_from_the_batch() {
    let data = batch(b"tide", Compression::None);
    let records = read(data.clone(), 3..5, 1000).await.unwrap();
    assert_eq!(records.iter().map(|record| record.offset().0).collect::<Vec<_>>(), [3, 4]);
    let record = &records[0];
    assert_eq!((record.key(), record.value()), (None, Some(&b"tide"[..])));
    assert_eq!((record.event_time(), record.append_time()), (Timestamp(3), Timestamp(77)));
    assert_eq!(record.headers().collect::<Vec<_>>(), [("a", Some(&b"b"[..])), ("a", None)]);
    assert!(data.as_ptr_range().contains(&record.value_bytes().unwrap().as_ptr()));
}

#[tokio::test]
async fn a_damaged_batch_yields_no_record() {
    let mut data = batch(b"tide", Compression::None).to_vec();
    *data.last_mut().unwrap() ^= 1;
    assert_eq!(read(data.into(), 0..10, 1000).await.unwrap_err().kind(), ErrorKind::InvalidBatch);
}

#[tokio::test]
async fn a_small_batch_may_grow_large_but_not_past_the_limit() {
    let data = batch(&[7; 100_000], Compression::Zstd);
    assert_eq!(read(data.clone(), 0..10, 2_000_000).await.unwrap().len(), 10);
    let error = read(data, 0..10, 500_000).await.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::TooLarge { limit: 500_000, .. }));
}
