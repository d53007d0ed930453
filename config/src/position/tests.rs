use std::time::Duration;

use super::*;

const TEN_O_CLOCK: Place = Place::Time(Timestamp(1_357_380_000_000));
const START: Place = Place::Fixed(Position::Start);
const END: Place = Place::Fixed(Position::End);

fn offset(offset: u64) -> Place {
    Place::Fixed(Position::Offset(Offset(offset)))
}

#[test]
fn each_form_names_its_place() {
    for (text, place) in [
        ("start", START),
        ("beginning", START),
        ("EARLIEST", START),
        ("end", END),
        ("latest", END),
        ("47", offset(47)),
        ("-3", Place::Fixed(Position::BeforeEnd(3))),
        ("@2013-01-05T10:00:00Z", TEN_O_CLOCK),
        ("@2013-01-05T05:00:00-05:00", TEN_O_CLOCK),
        ("@2013-01-05 10:00", TEN_O_CLOCK),
        ("@1357380000000", TEN_O_CLOCK),
        ("@1357380000", TEN_O_CLOCK),
        ("@2013-01-05", Place::Time(Timestamp(1_357_344_000_000))),
        ("@2000", Place::Time(Timestamp(2000))),
    ] {
        assert_eq!(text.parse(), Ok(place), "{text}");
        assert_eq!(text.parse(), Ok(Range { from: place, until: None }), "{text}");
        assert_eq!(text.parse(), Ok(Destination::At(place)), "{text}");
    }
}

#[test]
fn a_relative_time_counts_back_from_now() {
    let an_hour_ago = || Timestamp::from(SystemTime::now()).minus(Duration::from_secs(3600));
    let before = an_hour_ago();
    let Ok(Place::Time(time)) = "@-1h".parse() else { panic!("not a time") };
    assert!((before..=an_hour_ago()).contains(&time));
}

#[test]
fn the_clock_applies_only_to_times() {
    let time = Timestamp(5);
    assert_eq!(Place::Time(time).on(Position::EventTime), Position::EventTime(time));
    assert_eq!(Place::Time(time).on(Position::AppendTime), Position::AppendTime(time));
    assert_eq!(END.on(Position::AppendTime), Position::End);
}

#[test]
fn a_range_splits_at_the_colon_that_is_not_in_a_time() {
    for (text, from, until) in [
        ("10:20", offset(10), Some(offset(20))),
        (":20", START, Some(offset(20))),
        ("10:", offset(10), None),
        ("@2013-01-05T10:00:00Z:end", TEN_O_CLOCK, Some(END)),
        ("@2013-01-05T10:00:end", TEN_O_CLOCK, Some(END)),
        ("@2013-01-05T10:00:00Z:20", TEN_O_CLOCK, Some(offset(20))),
        ("start:@2013-01-05T11:00:00+01:00", START, Some(TEN_O_CLOCK)),
        ("@2013-01-05T11:00:00+01:00:@2013-01-05T10:00:00Z", TEN_O_CLOCK, Some(TEN_O_CLOCK)),
    ] {
        assert_eq!(text.parse(), Ok(Range { from, until }), "{text}");
    }
}

#[test]
fn only_a_seek_counts_from_the_bookmark() {
    assert_eq!("+1".parse(), Ok(Destination::Forward(1)));
    assert!("+1".parse::<Range>().unwrap_err().contains("group seek"));
}

#[test]
fn a_mistake_is_explained() {
    for (text, hint) in [
        ("", "a position is"),
        ("middle", "a position is"),
        ("1:2:3", "a position is"),
        ("99999999999999999999", "a position is"),
        ("2013-01-05", "did you mean @2013-01-05?"),
        ("-1h", "did you mean @-1h?"),
        ("@-5", "unit"),
        ("@20130125", "a time is"),
        ("@1357380000000000", "a time is"),
        ("@yesterday", "a time is"),
        ("@2013-01-05T10:75", "a time is"),
        ("@2013-01-05T10:00:75", "a time is"),
        ("20:10", "ends before it begins"),
        ("-1:-5", "ends before it begins"),
        ("@-1h:@-2h", "ends before it begins"),
    ] {
        let message = text.parse::<Range>().unwrap_err();
        assert!(message.contains(hint), "{text}: {message}");
    }
}
