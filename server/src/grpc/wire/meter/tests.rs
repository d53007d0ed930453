use super::*;
use crate::grpc::wire::fuzz::{frame, message};

const MAX_MESSAGE: u64 = 5000;

/// A meter that has followed the preface, and the opening of these streams.
fn opened(ids: &[u32]) -> (FrameMeter, PoolHandle) {
    let memory = PoolHandle::unlimited();
    let mut meter = FrameMeter::new(ConnectionCharges::new(memory.clone(), MAX_MESSAGE));
    meter.follow(&[0; PREFACE_LEN]);
    ids.iter().for_each(|id| _ = meter.follow(&frame(HEADERS, *id, b"path", None)));
    (meter, memory)
}

#[test]
fn each_message_is_charged_once_however_it_is_framed_and_cut() {
    for seed in 0..300 {
        let (mut random, (mut meter, memory)) = (fastrand::Rng::with_seed(seed), opened(&[1, 3]));
        let lens = [(); 2].map(|()| [(); 4].map(|()| random.u64(..MAX_MESSAGE) >> random.u8(..14)));
        let (mut data, mut wire) = (lens.map(|lens| lens.map(message).concat()), Vec::new());
        while data.iter().any(|left| !left.is_empty()) {
            let (at, padding) = (random.usize(..2), random.bool().then(|| random.u8(..)));
            let len = (random.usize(..4000) >> random.u8(..12)).min(data[at].len());
            wire.extend(frame(DATA, 2 * at as u32 + 1, data[at].drain(..len).as_slice(), padding));
            wire.extend(frame(6, 0, &[0xff; 8], None));
        }
        wire.chunks(random.usize(1..200)).for_each(|chunk| _ = meter.follow(chunk));

        let messages: u64 = lens.as_flattened().iter().map(|len| cost(*len)).sum();
        assert_eq!(memory.charged(), 2 * CALL_BYTES + messages, "seed {seed}");
        let calls = [1, 3].map(|id| meter.charges.accept(id));
        lens[0].iter().for_each(|len| assert_eq!(calls[0].take(*len).bytes(), cost(*len)));
        drop(calls);
        assert_eq!(memory.charged(), 0, "seed {seed}");
    }
}

#[test]
fn a_long_backlog_of_tiny_messages_pays_for_its_bytes_and_pauses_the_reading() {
    let ((mut meter, memory), count) = (opened(&[1]), 3 * MAX_PREPAID as u64);
    assert!(!meter.is_paused());
    meter.follow(&frame(DATA, 1, &message(15), None).repeat(count as usize));
    assert!(meter.is_paused() && meter.charges.resume() && !meter.is_paused());
    assert_eq!(memory.charged(), CALL_BYTES + MAX_PREPAID as u64 * (cost(15) + 2 * 20));
    let charges = meter.charges.accept(1);
    (0..count).for_each(|_| drop(charges.take(15)));
    assert_eq!(memory.charged(), CALL_BYTES);
}

#[test]
fn what_is_only_announced_is_charged_in_full() {
    let whole = frame(DATA, 1, &message(4000), None);
    for (sent, charged) in [(HEADER_LEN - 1, 0), (HEADER_LEN, 4005), (HEADER_LEN + 9, cost(4000))] {
        let (mut meter, memory) = opened(&[1]);
        assert_eq!(meter.follow(&whole[..sent]), Some(0));
        assert_eq!(memory.charged(), CALL_BYTES + charged);
    }
}

#[test]
fn a_message_over_the_limit_pays_only_for_what_arrives() {
    let (mut meter, memory) = opened(&[1]);
    meter.follow(&frame(DATA, 1, &message(MAX_MESSAGE + 1)[..PREFIX_LEN + 70], None));
    assert_eq!(memory.charged(), CALL_BYTES + 70);
}

#[test]
fn streams_that_were_turned_away_or_have_ended_cost_nothing() {
    let (mut meter, memory) = opened(&[1, 3]);
    meter.follow(&frame(DATA, 1, &message(100), None));
    drop(meter.charges.accept(3));
    meter.follow(&frame(DATA, 3, &message(100), None));
    assert_eq!(memory.charged(), 0);
}

#[test]
fn only_messages_that_depend_on_each_other_are_interleaved() {
    let half = |id| frame(DATA, id, &message(100)[..50], None);
    let two = frame(DATA, 1, &[message(10), message(100)].concat(), None);
    for (wire, is_interleaved) in
        [(half(1), false), ([half(1), half(3)].concat(), true), (two[..50].to_vec(), true)]
    {
        let (mut meter, _) = opened(&[1, 3]);
        meter.follow(&wire);
        assert_eq!(meter.is_interleaved(), is_interleaved);
    }
}

#[test]
fn half_a_message_is_interleaved_with_the_head_of_any_other_streams_frame() {
    for kind in [HEADERS, DATA] {
        let (mut meter, _) = opened(&[1, 3]);
        meter.follow(&frame(DATA, 1, &message(100)[..50], None));
        meter.follow(&frame(kind, 3, &message(100), None)[..HEADER_LEN]);
        assert!(meter.is_interleaved());
    }
}
