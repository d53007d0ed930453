use super::rig::TODAY;
use super::{Job, Rig, events, ms, sorted};
use crate::aggregate::{count, sum};
use crate::engine::Sizes;
use crate::{Time, Window, Windowed};

/// Counts by key into `closed` and `early`, as `(start, end, count)`, with the late events in `late`.
pub fn counting(window: Window, time: Time, partitions: u32) -> Rig {
    let job = Job::default();
    let windows = events(&job, "in", time).group_by_key().window("step", window, count());
    let row = |it: Windowed<String, u64>| (it.start, it.end, it.value);
    windows.closed.map(row).to_json("closed");
    windows.early.map(row).to_json("early");
    windows.late.to_json("late");
    Rig::new(job, partitions)
}

pub fn closed(rig: &mut Rig) -> Vec<(i64, i64, u64)> {
    sorted(rig.take("closed"))
}

fn send_all(rig: &mut Rig, times: &[i64]) {
    times.iter().for_each(|time| rig.send((0, 0), "a", *time));
}

#[test]
fn a_window_closes_when_the_watermark_reaches_its_end() {
    let mut rig = counting(Window::tumbling(ms(10)), Time::event(ms(5)), 1);
    send_all(&mut rig, &[0, 9, 14, 3]);
    assert_eq!((closed(&mut rig), rig.entries()), (vec![], 2));
    send_all(&mut rig, &[15, 9, 10]);
    assert_eq!((closed(&mut rig), rig.entries()), (vec![(0, 10, 3)], 1));
    assert_eq!((rig.take::<i64>("late"), rig.summary.late), (vec![9], 1));
}

#[test]
fn windows_before_1970_are_aligned_like_the_others() {
    let mut rig = counting(Window::tumbling(ms(10)), Time::event(ms(0)), 1);
    send_all(&mut rig, &[-11, -10, -1, 0]);
    assert_eq!(closed(&mut rig), [(-20, -10, 1), (-10, 0, 2)]);
}

#[test]
fn no_time_is_too_extreme_to_be_accounted_for() {
    for window in [Window::tumbling(ms(10)), Window::session(std::time::Duration::MAX)] {
        let mut rig = counting(window, Time::event(std::time::Duration::MAX), 1);
        send_all(&mut rig, &[i64::MIN, i64::MIN + 1, 0, i64::MAX - 1, i64::MAX]);
        rig.finish();
        assert_eq!(closed(&mut rig).iter().map(|it| it.2).sum::<u64>() + rig.summary.late, 5);
    }
}

#[test]
fn a_record_counts_in_those_of_its_sliding_windows_that_are_open() {
    let mut rig = counting(Window::sliding(ms(10), ms(5)), Time::event(ms(0)), 1);
    send_all(&mut rig, &[12, 7, 4]);
    rig.finish();
    assert_eq!(
        (closed(&mut rig), rig.take::<i64>("late")),
        (vec![(5, 15, 2), (10, 20, 1)], vec![4])
    );
}

#[test]
fn only_a_pause_longer_than_the_gap_ends_a_session() {
    let mut rig = counting(Window::session(ms(10)), Time::event(ms(0)), 1);
    send_all(&mut rig, &[0, 10]);
    rig.send((0, 0), "b", 20);
    assert_eq!(closed(&mut rig), []);
    send_all(&mut rig, &[20, 31]);
    assert_eq!(closed(&mut rig), [(0, 20, 3), (20, 20, 1)]);
}

#[test]
fn a_record_between_two_sessions_makes_them_one() {
    let mut rig = counting(Window::session(ms(10)), Time::event(ms(100)), 1);
    send_all(&mut rig, &[0, 20, 50, 10]);
    rig.finish();
    assert_eq!(closed(&mut rig), [(0, 20, 3), (50, 50, 1)]);
}

#[test]
fn an_old_record_is_not_late_for_a_session_that_is_still_open() {
    let mut rig = counting(Window::session(ms(10)), Time::event(ms(0)), 1);
    send_all(&mut rig, &[20, 30, 40, 50, 25, 9]);
    rig.finish();
    assert_eq!((closed(&mut rig), rig.take::<i64>("late")), (vec![(20, 50, 5)], vec![9]));
}

#[test]
fn a_count_window_closes_when_it_is_full_or_the_input_ends() {
    let mut rig = counting(Window::count(3), Time::event(ms(0)), 1);
    send_all(&mut rig, &[5, 1, 7, 2]);
    assert_eq!(closed(&mut rig), [(1, 7, 3)]);
    rig.finish();
    assert_eq!((closed(&mut rig), rig.entries()), (vec![(2, 2, 1)], 0));
}

#[test]
fn early_results_come_on_the_timer_for_windows_that_have_changed() {
    let mut rig = counting(Window::tumbling(ms(10)).early_every(ms(1000)), Time::event(ms(50)), 1);
    let early_at = |rig: &mut Rig, now| {
        rig.now = TODAY + now;
        rig.settle();
        rig.take::<(i64, i64, u64)>("early")
    };
    send_all(&mut rig, &[1, 2, 11]);
    assert_eq!(early_at(&mut rig, 999), []);
    assert_eq!(early_at(&mut rig, 1000), [(0, 10, 2), (10, 20, 1)]);
    send_all(&mut rig, &[12]);
    assert_eq!(early_at(&mut rig, 2000), [(10, 20, 2)]);
    assert_eq!((early_at(&mut rig, 3000), closed(&mut rig)), (vec![], vec![]));
}

#[test]
fn a_running_aggregate_gives_each_changed_key_once_a_commit() {
    let job = Job::default();
    let totals = job.read("in", None).group_by_key();
    totals.aggregate("totals", sum(|it: &i64| *it)).to_json("out");
    let mut rig = Rig::new(job, 1);
    [("a", 1), ("b", 2), ("a", 3)].iter().for_each(|it| rig.append((0, 0), (0, 0), it));
    while rig.read(0) {}
    rig.settle();
    let totals = |rig: &mut Rig| {
        sorted(
            rig.take::<(String, f64)>("out")
                .iter()
                .map(|(key, sum)| format!("{key}={sum}"))
                .collect(),
        )
    };
    assert_eq!(totals(&mut rig), ["a=4", "b=2"]);
    rig.crash();
    rig.send((0, 0), "a", 10);
    rig.finish();
    assert_eq!(totals(&mut rig), ["a=14"]);
}

#[test]
fn streams_branch_fork_and_merge() {
    let job = Job::default();
    let numbers = job.read("in", None).timed().try_map(|(time, _)| Ok(time.0));
    let (even, odd) = numbers.filter(|it| *it != 5).branch(|it| it % 2 == 0);
    let (odd, again) = odd.fork();
    even.flat_map(|it| [it, -it]).merge(again.map(|it| it * 100)).to_json("mixed");
    odd.to_json("odd");
    let mut rig = Rig::new(job, 1);
    send_all(&mut rig, &[1, 2, 3, 5]);
    assert_eq!(
        (rig.take::<i64>("mixed"), rig.take::<i64>("odd")),
        (vec![100, 2, -2, 300], vec![1, 3])
    );
}

#[test]
fn a_mistake_in_a_job_is_named() {
    let mistake = |step: &str, window, time: Option<Time>| {
        let job = Job::default();
        let (one, other) = job.read("in", time).fork();
        drop(one.group_by_key().window(step, window, count()));
        drop(other.group_by_key().aggregate("other", count()));
        job.builder.build().err().map(|it| it.to_string()).unwrap_or_default()
    };
    let (hour, append) = (Window::tumbling(ms(3_600_000)), Some(Time::Append));
    for (found, words) in [
        (mistake("a", hour, None), "how late the records of \"in\" may be"),
        (mistake("a.b", hour, append), "cannot name a step"),
        (mistake("other", hour, append), "two steps are named"),
        (mistake("a", Window::tumbling(ms(0)), append), "a millisecond or more"),
        (mistake("a", Window::count(0), append), "a record or more"),
        (mistake("a", Window::sliding(ms(1), ms(2)), append), "would leave records out"),
        (mistake("a", Window::sliding(ms(10_001), ms(1)), append), "more than 10000"),
    ] {
        assert!(found.contains(words), "{found:?} lacks {words:?}");
    }
    assert_eq!(mistake("a", Window::count(2), None), "");
}

/// Groups that exist have these words in their state.
#[test]
fn settings_keep_their_words() {
    let job = Job::default();
    let left = events(&job, "a", Time::event(ms(1_800_000))).group_by_key();
    let within = crate::Within::before_and_after(ms(1500), ms(0));
    let joined = left.left_join("pairs", events(&job, "b", Time::Append).group_by_key(), within);
    let (window, aggregate) =
        (Window::sliding(ms(7_200_000), ms(30_000)), (count(), vec![count()]));
    drop(joined.rows.group_by(|_| ()).window("counts", window, aggregate));
    let topology = job.builder.build().unwrap();
    assert_eq!(
        [0, 1].map(|step| topology.settings(step).join("; ")),
        [
            "left join from 1500ms before to 0ms after; topic a by event time, lateness 30m; topic b by append time",
            "sliding windows of 2h every 30s; count, count; step pairs"
        ]
    );
}

#[test]
fn state_past_its_limit_is_an_error_that_says_so() {
    let mut rig = counting(Window::tumbling(ms(1)), Time::event(ms(100)), 1);
    rig.layout.max_entries = 2;
    rig.crash();
    send_all(&mut rig, &[1, 2]);
    rig.append((0, 0), (3, TODAY), ("a", 3));
    assert!(rig.read(0) && rig.commit());
    while rig.read(0) {}
    let error = rig.engine.prepare().unwrap_err();
    assert!(error.to_string().contains("more than 2 entries"), "{error}");
}

#[test]
fn a_batch_that_opens_many_windows_is_spread_over_commits() {
    let mut rig = counting(Window::sliding(ms(100), ms(1)), Time::event(ms(0)), 1);
    rig.layout.sizes = Sizes { batch: 1 << 20, full: 10_000, overflow: 20_000 };
    rig.crash();
    (0..20).for_each(|key| rig.append((0, 0), (0, TODAY), (key.to_string(), 0)));
    while rig.read(0) {}
    rig.commit();
    while rig.read(0) {}
    assert!(!rig.commit() && rig.entries() < 20 * 100 / 2, "{} entries", rig.entries());
    rig.finish();
    assert_eq!(closed(&mut rig).len(), 20 * 100);
}
