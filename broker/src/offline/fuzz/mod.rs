//! The fuzz target for stored data. An input's first byte says what the rest is: either edits to
//! the files of a small data folder, or bytes for one of the decoders that run after a checksum has
//! passed.

mod sample;

use std::path::Path;
use std::sync::LazyLock;

use bytes::{Buf, BufMut};
use fastrand::Rng;
use tidelog_coordinator::catalog::Catalog;
use tidelog_coordinator::group::ReplayedGroups;
use tidelog_coordinator::state::Replay;
use tidelog_coordinator::transaction::Transactions;
use tidelog_storage::disk::Disk;
use tidelog_storage::disk::sim::Sim;
use tidelog_storage::log::{self, LogId};

use super::Folder;
use sample::{Ending, ROOT, Sample};

const STOPPED_FOLDER: u8 = 0;
const KILLED_FOLDER: u8 = 1;
const HEAD: u8 = 2;
const INDEX: u8 = 3;
const CHECKPOINT: u8 = 4;
const CATALOG: u8 = 5;
const GROUPS: u8 = 6;
const TRANSACTIONS: u8 = 7;
const JOURNALLED_FOLDER: u8 = 8;

/// An edit is five bytes: the file, the action, two bytes of position, and an argument.
const EDIT_LEN: usize = 5;
const MAX_EDITS: usize = 8;
/// The length that stands for a null key or value.
const TOMBSTONE: u16 = u16::MAX;

/// Everything that the sample folder holds, as valid inputs for the decoders.
static STORED: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let (folder, mut inputs) = (open(&Sample::write(Ending::Stopped).sim), Vec::new());
    for id in folder.ids().unwrap() {
        let own = [
            (LogId::CATALOG, CATALOG),
            (LogId::BOOKMARKS, GROUPS),
            (LogId::TRANSACTIONS, TRANSACTIONS),
        ];
        let mut records = own.iter().find(|(own, _)| *own == id).map(|(_, kind)| vec![*kind]);
        let audit = folder.audit(id, &mut |entry| {
            inputs.push([vec![HEAD], log::fuzz::head(&entry.head)].concat());
            let Some(out) = &mut records else { return };
            for record in entry.batch().unpack(usize::MAX).unwrap().iter().map(Result::unwrap) {
                for field in [record.key, record.value] {
                    out.put_u16(field.map_or(TOMBSTONE, |it| it.len() as u16));
                    out.put_slice(field.unwrap_or_default());
                }
            }
            inputs.push(out.clone());
        });
        assert!(audit.unwrap().findings.is_empty());
        inputs.push([vec![CHECKPOINT], log::fuzz::state(&folder.checkpoints.state(id))].concat());
    }
    inputs
});

/// Generates a valid input. Any bytes are valid as edits to a folder.
pub fn generate(random: &mut Rng) -> Vec<u8> {
    let (kind, len, end) = match random.u8(..9) {
        kind @ (STOPPED_FOLDER | KILLED_FOLDER | JOURNALLED_FOLDER) => {
            (kind, EDIT_LEN * random.usize(1..3), &[][..])
        }
        INDEX => (INDEX, 128, &[2, 0, 0, 0][..]),
        _ => return random.choice(&*STORED).unwrap().clone(),
    };
    [&[kind], &Vec::from_iter((0..len).map(|_| random.u8(..)))[..], end].concat()
}

/// Runs one input, and returns whether it was accepted. A panic is a finding.
pub fn check(input: &[u8]) -> bool {
    let Some((kind, rest)) = input.split_first() else { return false };
    match *kind {
        STOPPED_FOLDER => check_folder(Ending::Stopped, rest),
        KILLED_FOLDER => check_folder(Ending::Killed, rest),
        JOURNALLED_FOLDER => check_folder(Ending::KilledWithAJournal, rest),
        HEAD => log::fuzz::check_head(rest),
        INDEX => log::fuzz::check_index(rest),
        CHECKPOINT => log::fuzz::check_state(rest),
        CATALOG => replay::<Catalog>(rest).is_some(),
        GROUPS => replay::<ReplayedGroups>(rest).is_some(),
        TRANSACTIONS => replay::<Transactions>(rest).is_some(),
        _ => false,
    }
}

/// Edits a sample folder. Checks that no wrong record is served before or after a repair, and that
/// no log is out of service after the repair.
fn check_folder(ending: Ending, edits: &[u8]) -> bool {
    let (sample, (edits, _)) = (Sample::write(ending), edits.as_chunks());
    edits.iter().take(MAX_EDITS).for_each(|it| edit(&sample.sim, *it));
    // After a crash or a second edit, the folder could look like a sound older one, so a loss need
    // not be noticed.
    let must_notice = ending == Ending::Stopped && edits.len() <= 1;
    if let Ok(is_whole) = sample.serve() {
        assert!(is_whole || !must_notice, "something is gone, and there was no error");
    }

    let found = open(&sample.sim).verify().unwrap().damage;
    let has_journal = !sample.sim.files("journal-").is_empty();
    let repaired = open(&sample.sim).repair().unwrap().damage;
    // A repair first replays the journal, which can make up for some of the damage.
    assert!(has_journal || repaired.len() == found.len());
    let left = open(&sample.sim).verify().unwrap().damage;
    assert!(left.is_empty(), "a repair has left {left:?}");
    let is_whole = sample.serve().unwrap();
    assert!(is_whole || !must_notice || !found.is_empty(), "verify has missed a loss");
    true
}

fn open(sim: &Sim) -> Folder {
    Folder::open_on(sim.env(), Path::new(ROOT)).unwrap()
}

fn edit(sim: &Sim, [file, action, high, low, with]: [u8; EDIT_LEN]) {
    let files = sim.files("");
    if files.is_empty() {
        return;
    }
    let pick = |number: u8| &files[usize::from(number) % files.len()];
    if action % 16 == 0 {
        return sim.remove(pick(file)).unwrap();
    }
    let mut other = Vec::new();
    sim.tamper(pick(with), |bytes| other.clone_from(bytes));
    sim.tamper(pick(file), |bytes| {
        let at = usize::from(u16::from_be_bytes([high, low])) % (bytes.len() + 1);
        let run = at..bytes.len().min(at + usize::from(with));
        match action % 16 {
            1 => *bytes = other,
            2 => bytes.extend(other),
            3 | 4 => bytes.truncate(at),
            5 => drop(bytes.drain(run)),
            6 => drop(bytes.splice(at..at, bytes[run].to_vec())),
            7 | 8 => bytes[run].fill(0),
            _ => bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= with),
        }
    });
}

/// Applies records, each encoded as a key and a value with their lengths. No record may cause a
/// panic.
fn replay<S: Replay>(mut records: &[u8]) -> Option<S> {
    fn field<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
        match input.try_get_u16().ok()? {
            TOMBSTONE => Some(None),
            len => input.split_off(..usize::from(len)).map(Some),
        }
    }
    let mut state = S::default();
    while !records.is_empty() {
        state.apply(field(&mut records)?.unwrap_or_default(), field(&mut records)?).ok()?;
    }
    Some(state)
}

#[test]
fn a_mutated_folder_serves_nothing_wrong_and_can_be_repaired() {
    crate::seeded::run(100, generate, check);
}

#[test]
fn another_segments_file_in_a_tail_is_repaired_and_not_taken_for_a_tear() {
    check_folder(Ending::Killed, &[0x8e, 0xd1, 0x8a, 0x0e, 0xf2]);
}

#[test]
fn another_logs_file_is_not_taken_in_for_having_a_damaged_header() {
    check_folder(Ending::Killed, b"/data2logs/f9557a218-0/\xb2+\xdc4,8@\xdeM\xee");
}

#[test]
fn a_bookmark_goes_back_with_a_log_whose_unlisted_segments_are_gone() {
    let edits = b"\x96\xee\xd0\x50\xeb\x32\xff\xff\xff\xff\xff\xff\xff\xff\x25\xff\xff\xff\x94\x71\
                  \xdc\xd4\x85\xe4\x5b\xf5\x80\xf7\xaa\x80\x21\x20\xdd\xf6\xdf\x6f\x66\xb1\x01\x69";
    check_folder(Ending::KilledWithAJournal, edits);
}

#[test]
fn any_other_file_in_place_of_the_journal_can_be_repaired_even_with_a_damaged_header() {
    let files = Sample::write(Ending::KilledWithAJournal).sim.files("");
    let journal = files.iter().position(|path| path.ends_with("journal-0")).unwrap() as u8;
    for other in 0..files.len() as u8 {
        let (replace, flip) = ([journal, 1, 0, 0, other], [journal, 15, 0, 20, 1]);
        check_folder(Ending::KilledWithAJournal, &replace);
        check_folder(Ending::KilledWithAJournal, &[replace, flip].concat());
    }
}

#[test]
fn a_foreign_file_past_a_tear_is_set_aside() {
    check_folder(Ending::Killed, &[249, 85, 122, 39, 199, 10, 1, 116, 16, 1]);
}

#[test]
fn an_old_decision_does_not_commit_a_later_transaction_whose_records_are_lost() {
    check_folder(Ending::Killed, &[70, 252, 215, 150, 154, 215, 70, 252, 150, 154]);
}

#[test]
fn the_sample_with_a_journal_has_one() {
    assert!(!Sample::write(Ending::KilledWithAJournal).sim.files("journal-").is_empty());
}
