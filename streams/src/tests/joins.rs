use super::{Job, Rig, events, ms, sorted};
use crate::{Time, Within};

pub type Row = (String, Option<i64>, Option<i64>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Inner,
    Left,
    Outer,
}

/// Joins input 0 to input 1 into `rows`, with the late events of both in `late`.
pub fn joining(kind: Kind, within: Within, lateness: i64, partitions: u32) -> Rig {
    let job = Job::default();
    let [left, right] =
        ["left", "right"].map(|it| events(&job, it, Time::event(ms(lateness))).group_by_key());
    macro_rules! write_out {
        ($joined:expr) => {{
            let joined = $joined;
            joined.rows.to_json("rows");
            joined.late_left.merge(joined.late_right).to_json("late");
        }};
    }
    match kind {
        Kind::Inner => write_out!(left.join("step", right, within)),
        Kind::Left => write_out!(left.left_join("step", right, within)),
        Kind::Outer => write_out!(left.outer_join("step", right, within)),
    }
    Rig::new(job, partitions)
}

/// Left: A at second 0, B at 1, C and D at 4. Right: A and C at 0, B at 2.
fn example(kind: Kind, seconds: i64) -> Rig {
    let mut rig = joining(kind, Within::of(ms(seconds * 1000)), 0, 1);
    for (side, key, second) in
        [(0, "A", 0), (0, "B", 1), (0, "C", 4), (0, "D", 4), (1, "A", 0), (1, "C", 0), (1, "B", 2)]
    {
        rig.send((side, 0), key, second * 1000);
    }
    rig
}

/// Moves both watermarks, and gives the new rows of the example, such as `AA` for a pair and `D-` for a left D alone.
fn rows_at(rig: &mut Rig, watermark: i64) -> Vec<String> {
    (0..2).for_each(|side| rig.send((side, 0), "clock", watermark));
    let show = |(key, left, right): Row| [left, right].map(|it| it.map_or("-", |_| &key)).concat();
    sorted(rig.take::<Row>("rows").into_iter().filter(|row| row.0 != "clock").map(show).collect())
}

#[test]
fn within_five_seconds_three_pair_and_one_is_alone_once_the_watermark_passes() {
    assert_eq!(rows_at(&mut example(Kind::Inner, 5), 60_000), ["AA", "BB", "CC"]);
    let mut outer = example(Kind::Outer, 5);
    assert_eq!(rows_at(&mut outer, 9000), ["AA", "BB", "CC"]);
    assert_eq!(rows_at(&mut outer, 9001), ["D-"]);
}

#[test]
fn within_two_seconds_two_pair_and_a_partner_that_comes_too_late_is_late() {
    assert_eq!(rows_at(&mut example(Kind::Inner, 2), 60_000), ["AA", "BB"]);
    assert_eq!(rows_at(&mut example(Kind::Left, 2), 6001), ["AA", "BB", "C-", "D-"]);
    let mut outer = example(Kind::Outer, 2);
    assert_eq!(rows_at(&mut outer, 6001), ["-C", "AA", "BB", "C-", "D-"]);
    outer.send((1, 0), "D", 6000);
    assert_eq!((rows_at(&mut outer, 60_000), outer.take::<i64>("late")), (vec![], vec![6000]));
}

#[test]
fn a_busy_key_spreads_over_entries_and_all_are_freed() {
    let mut rig = joining(Kind::Left, Within::of(ms(1000)), 0, 1);
    (0..100).for_each(|time| rig.append((0, 0), (time, 0), ("a", time)));
    rig.settle();
    assert_eq!(rig.entries(), 4);
    rig.send((1, 0), "a", 1050);
    rig.finish();
    let expected = (0..100).map(|time| ("a".into(), Some(time), (time >= 50).then_some(1050)));
    assert_eq!((sorted(rig.take::<Row>("rows")), rig.entries()), (expected.collect(), 0));
}
