//! However partitions interleave, and wherever commits and crashes fall, a job gives what a
//! plain computation over all the records gives.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;

use super::joins::{Kind, Row, joining};
use super::rig::TODAY;
use super::{Job, Rig, events, ms, sorted};
use crate::aggregate::{count, fold};
use crate::{Time, Window, Windowed, Within};

const PARTITIONS: u32 = 3;

/// An event's number is its own, so that a result shows just which events it has.
#[derive(Clone, Copy, Debug)]
struct Event {
    partition: u32,
    key: &'static str,
    time: i64,
    number: i64,
    /// The largest earlier time in its partition, less the lateness.
    mark: i64,
}

/// Start, end, key, and the events' numbers.
type KeyedWindow = (i64, i64, String, Vec<i64>);

#[derive(Clone, Debug)]
struct Case {
    lateness: i64,
    /// For each of two inputs, by mark and then by partition: as if they had come through one.
    inputs: [Vec<Event>; 2],
    /// Each is a record to read, a commit or a crash.
    moves: Vec<u8>,
    has_tiny_commits: bool,
    spills: bool,
}

fn cases() -> impl Strategy<Value = Case> {
    let raw =
        || vec((0..PARTITIONS, prop_oneof![Just("a"), Just("b"), Just("d")], -12..12_i64), 0..40);
    let parts = (0..8_i64, [raw(), raw()], vec(any::<u8>(), 0..250), any::<bool>(), 0..16);
    parts.prop_map(|(lateness, inputs, moves, has_tiny_commits, spills)| {
        let inputs = inputs.map(|raw| {
            let mut marks = [i64::MIN; PARTITIONS as usize];
            let event = |(number, (partition, key, jitter)): (i64, (u32, _, i64))| {
                let (time, mark) = (2 * number - 20 + jitter, marks[partition as usize]);
                marks[partition as usize] = mark.max(time - lateness);
                Event { partition, key, time, number, mark }
            };
            let mut events = Vec::from_iter((0..).zip(raw).map(event));
            events.sort_by_key(|it| (it.mark, it.partition));
            events
        });
        Case {
            lateness,
            inputs,
            moves,
            has_tiny_commits,
            spills: spills == 0 && cfg!(feature = "disk-state"),
        }
    })
}

impl Case {
    fn play(&self, rig: &mut Rig, inputs: usize) {
        if self.has_tiny_commits {
            (rig.layout.sizes.full, rig.layout.sizes.overflow) = (1, 100);
        }
        if self.spills {
            (rig.layout.max_entries, rig.layout.state_dir) = (2, Some(std::env::temp_dir()));
        }
        rig.crash();
        for (input, events) in self.inputs[..inputs].iter().enumerate() {
            events.iter().for_each(|it| {
                rig.append((input, it.partition), (it.time, TODAY), (it.key, it.number))
            });
        }
        for &choice in &self.moves {
            match choice {
                0..8 => rig.crash(),
                8..70 => _ = rig.commit(),
                _ => _ = rig.read(choice.into()),
            }
        }
        rig.finish();
        assert_eq!(rig.entries(), 0, "everything is freed");
    }

    /// The windows, and the late events.
    fn windows(&self, window: Window) -> (Vec<KeyedWindow>, Vec<i64>) {
        let job = Job::default();
        let numbers =
            fold(|all: &mut Vec<i64>, it: &i64| all.push(*it), |all, more| all.extend(more));
        let windows = events(&job, "in", Time::event(ms(self.lateness)))
            .group_by_key()
            .window("step", window, numbers);
        windows.closed.map(|it| (it.start, it.end, it.key, sorted(it.value))).to_json("closed");
        windows.late.to_json("late");
        let mut rig = Rig::new(job, PARTITIONS);
        self.play(&mut rig, 1);
        (sorted(rig.take("closed")), sorted(rig.take("late")))
    }
}

fn window(start: i64, end: i64, events: &[Event]) -> KeyedWindow {
    (start, end, events[0].key.into(), sorted(events.iter().map(|it| it.number).collect()))
}

fn spanning(events: &[Event]) -> KeyedWindow {
    let times = events.iter().map(|it| it.time);
    window(times.clone().min().unwrap(), times.max().unwrap(), events)
}

fn sliding(events: &[Event], size: i64, every: i64) -> (Vec<KeyedWindow>, Vec<i64>) {
    let (mut windows, mut late) = (BTreeMap::<_, Vec<Event>>::new(), Vec::new());
    for event in events {
        let starts = (-100..200).filter(|start| start % every == 0);
        let open = Vec::from_iter(
            starts.filter(|it| (*it..it + size).contains(&event.time) && it + size > event.mark),
        );
        late.extend(open.is_empty().then_some(event.number));
        open.into_iter()
            .for_each(|start| windows.entry((start, event.key)).or_default().push(*event));
    }
    (
        windows.iter().map(|((start, _), events)| window(*start, start + size, events)).collect(),
        sorted(late),
    )
}

fn sessions(events: &[Event], gap: i64) -> (Vec<KeyedWindow>, Vec<i64>) {
    let (mut sessions, mut late) = (Vec::<Vec<Event>>::new(), Vec::new());
    for event in events {
        let is_open_and_near = |session: &mut Vec<Event>| {
            session.iter().any(|it| it.time + gap >= event.mark)
                && session
                    .iter()
                    .any(|it| it.key == event.key && (it.time - event.time).abs() <= gap)
        };
        let near = Vec::from_iter(sessions.extract_if(.., is_open_and_near).flatten());
        match near.is_empty() && event.time + gap < event.mark {
            true => late.push(event.number),
            false => sessions.push([near, vec![*event]].concat()),
        }
    }
    (sorted(sessions.iter().map(|it| spanning(it)).collect()), sorted(late))
}

fn join(inputs: &[Vec<Event>; 2], kind: Kind, before: i64, after: i64) -> (Vec<Row>, Vec<i64>) {
    let [left, right] =
        inputs.each_ref().map(|it| Vec::from_iter(it.iter().filter(|it| it.time >= it.mark)));
    let pairs = |l: &Event, r: &Event| {
        l.key == r.key && (l.time - before..=l.time + after).contains(&r.time)
    };
    let mut rows = Vec::new();
    for l in &left {
        rows.extend(
            right
                .iter()
                .filter(|r| pairs(l, r))
                .map(|r| (l.key.into(), Some(l.number), Some(r.number))),
        );
        if kind != Kind::Inner && !right.iter().any(|r| pairs(l, r)) {
            rows.push((l.key.into(), Some(l.number), None));
        }
    }
    let alone = right.iter().filter(|r| kind == Kind::Outer && !left.iter().any(|l| pairs(l, r)));
    rows.extend(alone.map(|r| (r.key.into(), None, Some(r.number))));
    (
        sorted(rows),
        sorted(
            inputs.iter().flatten().filter(|it| it.time < it.mark).map(|it| it.number).collect(),
        ),
    )
}

proptest! {
    #[test]
    fn tumbling_and_sliding_windows(case in cases(), every in 1..12_i64, more in prop_oneof![Just(0), 0..12_i64]) {
        let window = Window::sliding(ms(every + more), ms(every));
        prop_assert_eq!(case.windows(window), sliding(&case.inputs[0], every + more, every));
    }

    #[test]
    fn session_windows(case in cases(), gap in 1..10_i64) {
        prop_assert_eq!(case.windows(Window::session(ms(gap))), sessions(&case.inputs[0], gap));
    }

    #[test]
    fn count_windows(case in cases(), size in 1..5_usize) {
        let mut events = case.inputs[0].clone();
        events.sort_by_key(|it| it.key);
        let panes = events.chunk_by(|a, b| a.key == b.key).flat_map(|it| it.chunks(size)).map(spanning);
        prop_assert_eq!(case.windows(Window::count(size as u64)), (sorted(panes.collect()), vec![]));
    }

    #[test]
    fn joins(
        case in cases(),
        kind in prop_oneof![Just(Kind::Inner), Just(Kind::Left), Just(Kind::Outer)],
        (before, after) in (0..8_i64, 0..8_i64),
    ) {
        let mut rig = joining(kind, Within::before_and_after(ms(before), ms(after)), case.lateness, PARTITIONS);
        case.play(&mut rig, 2);
        prop_assert_eq!((sorted(rig.take("rows")), sorted(rig.take("late"))), join(&case.inputs, kind, before, after));
    }

    #[test]
    fn no_result_of_one_step_is_late_for_the_next(case in cases(), span in 1..8_i64, first in 0..3) {
        let job = Job::default();
        let [left, right] = ["left", "right"].map(|it| events(&job, it, Time::event(ms(case.lateness))).group_by_key());
        let (results, expected) = match first {
            0 => {
                let windows = left.window("first", Window::tumbling(ms(span)), count());
                (windows.closed.map(drop), sliding(&case.inputs[0], span, span).0.len())
            }
            1 => {
                let windows = left.window("first", Window::session(ms(span)), count());
                (windows.closed.map(drop), sessions(&case.inputs[0], span).0.len())
            }
            _ => {
                let joined = left.outer_join("first", right, Within::before_and_after(ms(span), ms(2)));
                (joined.rows.map(drop), join(&case.inputs, Kind::Outer, span, 2).0.len())
            }
        };
        results.group_by(|()| ()).window("second", Window::tumbling(ms(1)), count()).closed.to_json("closed");
        let mut rig = Rig::new(job, PARTITIONS);
        case.play(&mut rig, 2);
        let counts = rig.take::<Windowed<(), usize>>("closed");
        prop_assert_eq!(counts.iter().map(|it| it.value).sum::<usize>(), expected);
    }
}
