//! The simulated disk's space and faults, on which other tests rest.

use std::path::Path;

use super::Sim;
use crate::disk::Disk;

const ROOT: &str = "/";

#[test]
fn full_disk_takes_the_part_of_a_write_that_fits() {
    let sim = Sim::new(0);
    sim.set_free_bytes(1024);
    let file = sim.create(Path::new("/file")).unwrap();
    assert!(file.write(0, &[&[1; 2000]]).unwrap_err().is_disk_full());
    assert_eq!((file.size().unwrap(), sim.free_bytes(Path::new(ROOT)).unwrap()), (1024, 0));
    file.write(0, &[&[2; 1024]]).expect("writing over old bytes needs no space");
}

#[test]
fn removed_file_keeps_its_space_until_it_is_closed() {
    let (sim, path) = (Sim::new(0), Path::new("/ballast"));
    sim.set_free_bytes(1 << 36);
    let file = sim.create(path).unwrap();
    file.allocate(1 << 36).unwrap();
    assert_eq!(sim.list(Path::new(ROOT)).unwrap(), [("ballast".to_owned(), 1 << 36)]);
    sim.remove(path).unwrap();
    assert_eq!(sim.free_bytes(Path::new(ROOT)).unwrap(), 0);
    drop(file);
    assert_eq!(sim.free_bytes(Path::new(ROOT)).unwrap(), 1 << 36);
}

#[test]
fn read_fault_strikes_once_and_spares_changes() {
    let (sim, path) = (Sim::new(0), Path::new("/file"));
    sim.inject_into_reads(1);
    sim.create(path).unwrap().write(0, &[b"data"]).unwrap();
    let file = sim.open(path).unwrap();
    assert!(file.read(0, 4).is_err_and(|error| !error.is_damage()));
    assert_eq!(file.read(0, 4).unwrap(), "data");
}
