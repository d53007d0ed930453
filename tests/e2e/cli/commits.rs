//! `consume -g` commits exactly what it has printed, however it ends.

use std::io::Read;

use super::*;

/// More than any pipe holds.
const FLOOD: u64 = 20_000;

/// A broker whose topic `t` has [`FLOOD`] different lines in three partitions.
fn flooded_broker() -> Broker {
    let broker = Broker::start();
    broker.ok("topic create t -p 3");
    broker.put("t", (0..FLOOD).map(|n| json!({"partition": n % 3, "value": format!("{n:0100}")})));
    broker
}

fn total_committed(broker: &Broker) -> u64 {
    broker.committed("g").iter().sum()
}

#[track_caller]
fn assert_each_record_once(printed: &str) {
    let mut numbers: Vec<u64> = printed.lines().map(|line| line.parse().unwrap()).collect();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..FLOOD));
}

#[test]
fn runs_with_a_count_share_out_the_records_even_across_a_crash() {
    let mut broker = flooded_broker();
    let mut printed = String::new();
    for count in [1, 999, 9_000] {
        printed += &broker.ok(&format!("consume t -g g -n {count}"));
        broker.restart();
        assert_eq!(total_committed(&broker), printed.lines().count() as u64);
    }
    assert_each_record_once(&(printed + &broker.ok("consume t -g g -e")));
}

#[test]
fn a_signal_is_obeyed_while_the_pipe_is_stalled_and_what_reached_it_is_committed() {
    let broker = flooded_broker();
    let mut printed = String::new();
    for signal in [Signal::INT, Signal::TERM] {
        let (consumer, mut pipe) = Process::piped(broker.sh("consume t -g g"));
        pipe.by_ref().take(1).read_to_string(&mut printed).unwrap();
        consumer.signal(signal);
        consumer.ends_quietly();
        pipe.read_to_string(&mut printed).unwrap();
        assert!(printed.ends_with('\n'));
        assert_eq!(total_committed(&broker), printed.lines().count() as u64);
    }
    assert!(total_committed(&broker) < FLOOD);
    assert_each_record_once(&(printed + &broker.ok("consume t -g g -e")));
}

#[test]
fn a_closed_pipe_commits_no_more_than_went_into_it() {
    let broker = flooded_broker();
    let (consumer, pipe) = Process::piped(broker.sh("consume t -g g"));
    let in_pipe = eventually("what the pipe holds is committed", || {
        let committed = total_committed(&broker);
        let records = rustix::io::ioctl_fionread(&pipe).unwrap() / 101;
        (records > 0 && records == committed).then_some(records)
    });
    drop(pipe);
    consumer.ends_quietly();
    assert!((in_pipe..FLOOD).contains(&total_committed(&broker)));
}

#[cfg(target_os = "linux")]
#[test]
fn nothing_is_committed_when_the_output_cannot_be_written() {
    let broker = broker_with_digits(1);
    let full_disk = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let (status, stderr) = Process::writing_to(broker.sh("consume t -g g -e"), full_disk).wait();
    assert!(status == Some(1) && stderr.contains("cannot write"), "{status:?}: {stderr}");
    assert_eq!(broker.ok("consume t -g g -e"), lines(0..10));
}

#[test]
fn a_follower_commits_without_being_stopped() {
    let broker = broker_with_digits(2);
    let mut following = broker.sh("consume t -g g --session-timeout 2s").spawn();
    eventually("the records are committed", || broker.committed("g") == [10, 10]);
    following.stop_with(Signal::KILL);
    assert_eq!(broker.ok("consume t -g g -e"), "");
}

#[test]
fn a_last_commit_that_fails_is_an_error() {
    let mut broker = flooded_broker();
    let (mut consumer, mut pipe) = Process::piped(broker.sh("consume t -g g"));
    // Once the pipe has had something, the consumer has more in hand than the pipe can take.
    pipe.read_exact(&mut [0]).unwrap();
    broker.kill();
    let held = rustix::io::ioctl_fionread(&pipe).unwrap() as usize;
    pipe.read_exact(&mut vec![0; held + 101]).unwrap();
    consumer.signal(Signal::TERM);
    let (status, stderr) = consumer.wait();
    assert!(status == Some(1) && stderr.contains("records again"), "{status:?}: {stderr}");
}

#[test]
fn peeking_starts_at_the_bookmarks_and_leaves_them() {
    let broker = broker_with_digits(1);
    assert_eq!(broker.ok("consume t -g g --peek -e"), lines(0..10));
    assert_eq!(broker.json("group list"), json!([]));
    broker.ok("consume t -g g -n 4");
    assert_eq!(broker.ok("consume t -g g --peek -p 0 -e"), lines(4..10));
    assert_eq!(broker.committed("g"), [4]);
}
