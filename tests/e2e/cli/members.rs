//! Several `consume -g` processes in one group, and what an operator can do meanwhile.

use std::collections::BTreeSet;

use super::*;
use crate::harness::Running;

const FLIGHTS: &str = include_str!("../../../samples/flights.csv");

/// A member that a busy machine cannot make time out.
fn member(broker: &Broker, arguments: &str) -> Running {
    broker.sh(&format!("consume -g g --session-timeout 10m {arguments}")).spawn()
}

/// Waits until the group is stable with members that have this many partitions, and describes it.
#[track_caller]
fn settled(broker: &Broker, loads: &[usize]) -> Value {
    eventually(&format!("the members have {loads:?} partitions"), || {
        let output = broker.try_sh("group describe g --json");
        let group = output.status.success().then(|| output.json())?;
        let members = group["members"].as_array()?.iter();
        let mut found =
            Vec::from_iter(members.map(|it| it["partitions"].as_array().unwrap().len()));
        found.sort_unstable();
        (group["state"] == "stable" && found == loads).then_some(group)
    })
}

fn caught_up(broker: &Broker) {
    eventually("the group has no lag", || broker.json("group describe g")["lag"] == 0);
}

/// The topic `flights`, and every line that has been stored in it.
struct Flights(Vec<String>);

impl Flights {
    fn create(broker: &Broker) -> Flights {
        broker.ok("topic create flights -p 6");
        Flights(Vec::new())
    }

    /// Stores the sample ten times, with each line numbered and keyed by its aircraft.
    fn add(&mut self, broker: &Broker) {
        let first = self.0.len();
        let rows = (0..10).flat_map(|_| FLIGHTS.lines().skip(1));
        self.0.extend((first..).zip(rows).map(|(number, row)| format!("{number:06},{row}")));
        let record = |line: &String| json!({"key": line.split(',').nth(4), "value": line});
        broker.put("flights", self.0[first..].iter().map(record));
    }
}

#[test]
fn three_members_share_the_flights_and_read_none_twice() {
    let broker = Broker::start();
    let (mut flights, mut members) = (Flights::create(&broker), Vec::new());
    for _ in 0..3 {
        members.push(member(&broker, "flights"));
        flights.add(&broker);
    }
    settled(&broker, &[2, 2, 2]);
    flights.add(&broker);
    eventually("each has read some", || members.iter().all(|it| !it.stdout().is_empty()));
    members[0].signal(Signal::TERM);
    flights.add(&broker);
    let mut printed = members.remove(0).wait().success();
    settled(&broker, &[3, 3]);
    caught_up(&broker);

    printed.extend(members.iter_mut().map(|member| member.interrupt().success()));
    let mut printed = Vec::from_iter(printed.lines());
    printed.sort_unstable();
    assert!(printed == flights.0, "{} lines for {} flights", printed.len(), flights.0.len());
}

#[test]
fn no_flight_is_lost_while_a_member_is_killed_and_the_broker_restarts() {
    let mut broker = Broker::start();
    let mut flights = Flights::create(&broker);
    let mut survivors = [(); 2].map(|()| member(&broker, "flights"));
    let mut victim = broker.sh("consume flights -g g --session-timeout 2s").spawn();
    settled(&broker, &[2, 2, 2]);
    eventually("the victim has read some", || {
        flights.add(&broker);
        !victim.stdout().is_empty()
    });
    flights.add(&broker);
    victim.stop_with(Signal::KILL);
    flights.add(&broker);
    broker.restart();
    flights.add(&broker);
    settled(&broker, &[3, 3]);
    broker.restart();
    flights.add(&broker);
    caught_up(&broker);

    let mut printed = String::from_iter(survivors.iter_mut().map(|it| it.interrupt().success()));
    // The kill may have cut its last line short.
    printed.extend(victim.stdout().split_inclusive('\n').filter(|line| line.ends_with('\n')));
    let printed = BTreeSet::from_iter(printed.lines());
    assert!(printed.iter().eq(&flights.0), "{} of {} flights", printed.len(), flights.0.len());
}

#[test]
fn reading_to_the_end_finishes_the_share_of_a_killed_member() {
    let broker = broker_with_digits(2);
    let mut victim = broker.sh("consume t -g g --session-timeout 2s").spawn();
    eventually("the records are committed", || broker.committed("g") == [10, 10]);
    victim.stop_with(Signal::KILL);
    (0..2).for_each(|partition| broker.put_numbers("t", partition, 10..11));
    assert_eq!(broker.ok("consume t -g g -e"), "10\n10\n");
    assert_eq!(broker.committed("g"), [11, 11]);
}

#[test]
fn describe_and_list_show_the_members_and_what_each_holds() {
    let broker = broker_with_digits(2);
    let members = ["left", "right"].map(|id| member(&broker, &format!("t --static-id {id}")));
    settled(&broker, &[1, 1]);
    caught_up(&broker);

    let (group, table) = (broker.json("group describe g"), broker.ok("group describe g"));
    for row in group["members"].as_array().unwrap() {
        let (id, address) = (row["static_id"].as_str().unwrap(), row["address"].as_str().unwrap());
        let (pid, held) = (members[usize::from(id == "right")].pid(), &row["partitions"][0]);
        let partition = held["partition"].as_u64().unwrap() as usize;
        assert_eq!(group["offsets"][partition]["member"], row["id"]);
        assert!(has_row(&table, &format!("t {partition} 10 10 0 0s {id}")), "{table}");
        let line = format!("{id} tidelog consume, pid {pid} {address} 1 reading");
        assert!(has_row(&table, &line), "{table}");
    }
    assert!(has_row(&broker.ok("group list"), "g stable 2 t"));
}

#[test]
fn describe_warns_once_an_unread_record_has_used_up_half_of_its_ttl() {
    let broker = broker_with_digits(1);
    broker.ok("group seek g t --to 4");
    assert_eq!(broker.try_sh("group describe g").stderr, "");
    // A busy machine may miss the time between the warning and the loss, so it gets several.
    let warning = eventually("describe warns", || {
        let ttl = "topic alter t -c retention.ms=3s --yes";
        let output = broker.try_sh("group describe g --json");
        let row = &output.json()["offsets"][0];
        if row["expires_in_ms"].as_u64().is_none_or(|ms| ms > 3000) {
            broker.ok(ttl);
            broker.put_numbers("t", 0, 0..1);
        }
        output.stderr.contains("warning").then(|| {
            assert!(row["lag_ms"].as_u64() >= Some(1500), "{row}");
            output.stderr.clone()
        })
    });
    assert!(
        warning.contains(r#"group "g" begins to lose unread records of topic "t""#),
        "{warning}"
    );

    caught_up(&broker);
    let output = broker.try_sh("group describe g --json");
    assert_eq!((&output.json()["offsets"][0]["lag_ms"], &*output.stderr), (&json!(0), ""));
}

#[test]
fn seek_reset_and_delete_refuse_an_active_group_and_name_its_members() {
    let broker = broker_with_digits(1);
    let mut reading = member(&broker, "t");
    eventually("the records are committed", || broker.committed("g") == [10]);
    let name = format!("pid {}", reading.pid());
    for line in ["group seek g t --to 3", "group reset g --yes", "group delete g --yes"] {
        broker.fails(line, 1, &name);
    }
    broker.fails("group seek g t --to 3", 1, "--force");
    assert_eq!(reading.interrupt().success(), lines(0..10));
    assert_eq!(broker.json("group reset g --yes")["bookmarks"], 1);
}

#[test]
fn members_go_on_from_where_a_forced_seek_puts_them() {
    let broker = broker_with_digits(1);
    let mut reading = member(&broker, "t");
    eventually("the records are committed", || broker.committed("g") == [10]);
    broker.ok("group seek g t --to 7 --force");
    caught_up(&broker);
    assert_eq!(reading.stdout(), lines(0..10) + &lines(7..10));

    // A member that crashes on a record still has its place when the operator skips that.
    reading.interrupt().success();
    let mut crashing = member(&broker, "t --static-id one");
    settled(&broker, &[1]);
    crashing.stop_with(Signal::KILL);
    broker.put_numbers("t", 0, 10..13);
    broker.ok("group seek g t --to +1 --force");
    assert_eq!(broker.ok("consume t -g g --static-id one -e"), lines(11..13));
}

#[test]
fn a_regex_takes_whole_names_and_picks_up_new_topics_and_partitions() {
    let broker = Broker::start();
    let mut reading = member(&broker, r"-r log-\d+ -f %t/%p\n");
    settled(&broker, &[0]);
    for topic in ["my-log-1", "log-1x", "log-1"] {
        broker.ok(&format!("topic create {topic}"));
        broker.put_numbers(topic, 0, 0..1);
    }
    eventually("it reads the new topic", || !reading.stdout().is_empty());
    broker.ok("topic alter log-1 -p 2 --yes");
    broker.put_numbers("log-1", 1, 0..1);
    eventually("it reads the new partition", || reading.stdout().lines().count() > 1);
    broker.ok("topic delete log-1 --yes");
    settled(&broker, &[0]);
    broker.ok("topic create log-1");
    broker.put_numbers("log-1", 0, 0..1);
    eventually("it reads the topic made again", || reading.stdout().lines().count() > 2);
    assert_eq!(reading.interrupt().success(), "log-1/0\nlog-1/1\nlog-1/0\n");
    broker.fails("consume ( -r -g g", 1, "not a regular expression");
}

#[test]
fn a_static_member_gets_its_partitions_back_however_it_ended() {
    let broker = broker_with_digits(4);
    let _other = member(&broker, "t");
    let mut current = member(&broker, "t --static-id s");
    let holders = |group: Value| {
        let members = group["members"].as_array().unwrap().iter();
        BTreeSet::from_iter(members.map(|it| format!("{} {}", it["static_id"], it["partitions"])))
    };
    let before = holders(settled(&broker, &[2, 2]));
    for signal in [Some(Signal::TERM), Some(Signal::KILL), None] {
        signal.map(|signal| current.stop_with(signal));
        let is_away = broker.ok("group describe g").contains("away");
        assert_eq!(is_away, signal == Some(Signal::TERM));
        let mut old = std::mem::replace(&mut current, member(&broker, "t --static-id s"));
        let name = format!("pid {}", current.pid());
        eventually("it has joined", || broker.ok("group describe g").contains(&name));
        assert_eq!(holders(broker.json("group describe g")), before);
        if signal.is_none() {
            assert!(old.wait().failure(1).contains("the same static id"));
        }
    }
}
