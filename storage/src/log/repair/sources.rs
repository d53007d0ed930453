//! Which of a folder's files a verification reads, and in what order.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use tidelog_protocol::Offset;

use super::{Finding, Verification};
use crate::disk::{Error, File, Result};
use crate::log::format::{FILE_HEADER_LEN, FileHeader, HEAD_LEN, Head, Salt};
use crate::log::recovery::quarantined;
use crate::log::{LogId, REPAIRING, Summary};

#[derive(Clone)]
pub struct Source {
    pub path: PathBuf,
    pub base: Offset,
    pub rewritten: bool,
    /// `None` if the file is missing.
    pub len: Option<u64>,
    pub listed: Option<Summary>,
}

/// What a file's header says.
pub enum Identity {
    Sound(Salt),
    /// The header is damaged. The file's likeliest salt comes with the error, if there is one.
    Damaged(Error, Option<Salt>),
    Foreign(Error),
}

impl Verification {
    pub(super) fn find_sources(&mut self, is_whole: bool) -> Result<()> {
        let (disk, folder) = (&*self.store.env.disk, self.store.folder(self.id));
        let mut files: BTreeMap<_, _> = disk.list(&folder)?.into_iter().collect();
        self.findings.extend(quarantined(disk, &folder, &files)?.map(|it| Finding::new(it, None)));
        for listed in std::mem::take(&mut self.state.segments).into_iter().filter(|_| is_whole) {
            let (name, Summary { base, rewritten, .. }) = (listed.file_name(), listed);
            let (path, len) = (folder.join(&name), files.remove(&name));
            self.sources.push(Source { path, base, rewritten, len, listed: Some(listed) });
        }
        if files.contains_key(REPAIRING) {
            // An earlier repair was interrupted. Its files may be unfinished, and their gaps would
            // pass for sound entries, so they are left out.
            let names = disk.map(&folder.join(REPAIRING))?;
            let names: BTreeSet<_> = names.split(|byte| *byte == b'\n').collect();
            files.retain(|name, _| {
                names.contains(name.as_bytes())
                    || Summary::parse_file_name(name).is_some_and(|(_, rewritten)| !rewritten)
            });
        }
        let unlisted = files.into_iter().filter_map(|(name, len)| {
            let (base, rewritten) = Summary::parse_file_name(&name)?;
            Some(Source { path: folder.join(name), base, rewritten, len: Some(len), listed: None })
        });
        let (unlisted, end): (Vec<_>, _) = (unlisted.collect(), self.state.log_end.offset);
        let stray = unlisted.iter().find(|it| is_whole && it.rewritten && it.base >= end);
        let reason = "it holds offsets that the log does not reach";
        self.findings
            .extend(stray.map(|it| Finding::new(Error::corrupt(&it.path, 0, reason), None)));
        // If a listed file is missing, an unlisted one may hold its records.
        let takes_all =
            !is_whole || stray.is_some() || self.sources.iter().any(|it| it.len.is_none());
        let start = self.state.start;
        let first = self.sources.first().map_or(start, |it| it.base);
        let is_wanted =
            |it: &Source| it.base >= end || (takes_all && (!is_whole || it.base >= first));
        self.sources.extend(unlisted.into_iter().filter(is_wanted));
        self.sources.sort_by_key(|it| (it.base, it.listed.is_none(), it.rewritten));
        if let Some(first) = self.sources.first().filter(|_| !is_whole) {
            self.state.start = start.max(first.base);
        }
        Ok(())
    }
}

impl Source {
    pub fn identify(&self, log: LogId, file: &Arc<dyn File>) -> Result<Identity> {
        let bytes = file.read(0, FILE_HEADER_LEN + HEAD_LEN)?;
        let listed = self.listed.map(|it| it.salt);
        Ok(match FileHeader::parse(&self.path, &bytes) {
            Ok(FileHeader { log: its, base_offset, salt })
                if (its, base_offset) == (log, self.base) && listed.is_none_or(|it| it == salt) =>
            {
                Identity::Sound(salt)
            }
            Ok(_) => {
                Identity::Foreign(Error::corrupt(&self.path, 0, "it is another segment's file"))
            }
            Err(newer @ Error::NewerFormat { .. }) => return Err(newer),
            Err(damage) => {
                let (salts, first) = (FileHeader::possible_salts(&bytes), FILE_HEADER_LEN);
                let fits = |salt: &&Salt| {
                    Head::parse(bytes.get(first..).unwrap_or_default(), **salt, first as u64)
                        .is_some()
                };
                let likeliest = salts.iter().find(fits).or(salts.first()).copied();
                // If the checkpoint does not name the salt, only the rest of the header shows whose
                // file this is.
                let is_ours = |salt: &Salt| {
                    FileHeader { log, base_offset: self.base, salt: *salt }.resembles(&bytes)
                };
                Identity::Damaged(damage, listed.or(likeliest.filter(is_ours)))
            }
        })
    }
}
