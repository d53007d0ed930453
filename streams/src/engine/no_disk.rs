//! Stands in for the disk store without the `disk-state` feature. No value of this type can exist.

use std::collections::BTreeSet;
use std::path::Path;

use crate::Result;
use crate::codec::Id;

pub enum Disk {}

impl Disk {
    pub fn create(_: &Path) -> Result<Disk> {
        unreachable!("only the feature lets a job name a folder")
    }

    pub fn put(
        &mut self,
        _: impl Iterator<Item = Result<(Id, i64, Vec<u8>)>>,
        _: BTreeSet<(i64, Id)>,
    ) -> Result<()> {
        match *self {}
    }

    pub fn take(&mut self, _: &[u8]) -> Result<Option<(i64, Vec<u8>)>> {
        match *self {}
    }

    pub fn first_due(&self) -> Result<Option<(i64, Id)>> {
        match *self {}
    }
}
