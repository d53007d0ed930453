//! The real disk, where the simulated one cannot stand in for it.

use std::io::ErrorKind;

use super::*;

fn real() -> (Arc<dyn Disk>, tempfile::TempDir) {
    (Env::real().disk, tempfile::tempdir().unwrap())
}

#[test]
fn lock_has_one_holder_until_it_is_dropped() {
    let (disk, folder) = real();
    let path = folder.path().join("lock");
    let held = disk.try_lock(&path).unwrap();
    assert!(held.is_some() && disk.try_lock(&path).unwrap().is_none());
    drop(held);
    assert!(disk.try_lock(&path).unwrap().is_some());
}

#[test]
fn replacing_a_file_leaves_its_old_mapping_whole() {
    let (disk, folder) = real();
    let path = folder.path().join("file");
    disk.replace_atomically(&path, &[b"the old ", b"", b"contents"]).unwrap();
    let old = disk.map(&path).unwrap();
    let new = disk.replace_atomically(&path, &[b"new"]).unwrap();
    assert_eq!((old, new.read(0, 99).unwrap()), ("the old contents".into(), "new".into()));
    assert_eq!(disk.list(folder.path()).unwrap(), [("file".to_owned(), 3)]);
}

#[test]
fn failed_replacement_leaves_the_old_contents_and_nothing_else() {
    let (disk, folder) = real();
    let path = folder.path().join("file");
    disk.replace_atomically(&path, &[b"old"]).unwrap();
    let result = disk.replace(&path, |file| {
        file.write(0, &[b"half"])?;
        Err(Error::io("write", file.path(), ErrorKind::StorageFull))
    });
    assert!(result.unwrap_err().is_disk_full());
    assert_eq!(disk.list(folder.path()).unwrap(), [("file".to_owned(), 3)]);
}

#[test]
fn read_is_short_only_at_the_end_of_the_file() {
    let (disk, folder) = real();
    let file = disk.create(&folder.path().join("file")).unwrap();
    file.write(0, &[b"", b"0123", b"456789"]).unwrap();
    file.truncate(8).unwrap();
    let reads = [(2, 3), (6, 9), (20, 9), (0, 0)].map(|(at, len)| file.read(at, len).unwrap());
    assert_eq!(reads, ["234", "67", "", ""]);
}

#[test]
fn long_write_is_whole_wherever_it_begins_and_however_it_is_divided() {
    let (disk, folder) = real();
    let bytes = Vec::from_iter((0..200_000_u32).map(|at| (at % 251) as u8));
    for (position, part_len) in [(0, 200_000), (1, 65_535), (65_536, 65_536), (65_000, 7)] {
        let file = disk.create(&folder.path().join(position.to_string())).unwrap();
        file.write(position, &Vec::from_iter(bytes.chunks(part_len))).unwrap();
        assert_eq!(file.read(position, 300_000).unwrap(), bytes);
    }
}

#[test]
fn what_is_missing_lists_as_empty_and_removes_without_error() {
    let (disk, folder) = real();
    let (outer, inner) = (folder.path().join("a"), folder.path().join("a/b/c"));
    disk.create_folders(&inner).unwrap();
    disk.create(&inner.join("file")).unwrap();
    disk.remove(&outer).unwrap();
    disk.remove(&outer).unwrap();
    assert_eq!(disk.list(&inner).unwrap(), []);
    assert!(disk.open(&inner.join("file")).is_err_and(|error| error.is_not_found()));
}

#[test]
fn bare_name_lies_in_the_current_folder() {
    assert_eq!(parent(Path::new("data")), Path::new("."));
    assert_eq!(parent(Path::new("/")), Path::new("/"));
}

#[test]
fn a_file_is_released_only_once_nobody_else_has_a_name_or_a_descriptor_for_it() {
    let (disk, folder) = real();
    let [path, link] = ["file", "link"].map(|name| folder.path().join(name));
    let file = disk.replace_atomically(&path, &[b"0123456789"]).unwrap();
    std::fs::hard_link(&path, &link).unwrap();
    disk.remove(&path).unwrap();
    assert_eq!((file.release(4), file.size().unwrap()), (false, 10));
    let reader = std::fs::File::open(&link).unwrap();
    disk.remove(&link).unwrap();
    assert_eq!((file.release(4), file.size().unwrap()), (false, 10));
    drop(reader);
    assert_eq!([4, 4, 4].map(|len| file.release(len)), [true, true, false]);
    assert_eq!(file.size().unwrap(), 2);
}
