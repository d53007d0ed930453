//! The simulated folders: which path leads to which file.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::inode::Inode;

/// A file's contents, or `None` for a folder.
pub type Node = Option<Arc<Mutex<Inode>>>;

/// By path. Text compares much faster than a `Path`, and still puts a folder before its contents.
#[derive(Clone)]
pub struct Names(BTreeMap<String, Node>);

/// A change to one folder, which is made whole or not at all.
pub struct Relink {
    remove: Option<String>,
    add: Option<(String, Node)>,
}

impl Relink {
    pub fn new(remove: Option<&Path>, add: Option<(&Path, Node)>) -> Relink {
        let add = add.map(|(path, node)| (text(path).to_owned(), node));
        Relink { remove: remove.map(|path| text(path).to_owned()), add }
    }

    pub fn folder(&self) -> &Path {
        let path = self.remove.as_ref().or(self.add.as_ref().map(|(path, _)| path));
        Path::new(folder_of(path.expect("it changes something")))
    }
}

impl Names {
    pub fn root() -> Names {
        Names(BTreeMap::from([("/".to_owned(), None)]))
    }

    pub fn get(&self, path: &Path) -> Option<&Node> {
        self.0.get(text(path))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Node)> {
        self.0.iter()
    }

    /// What a folder holds, by name.
    pub fn children(&self, folder: &Path) -> impl Iterator<Item = (&str, &Node)> {
        let range = below(text(folder));
        let skipped = range.start.len();
        let all = self.0.range(range).map(move |(path, node)| (&path[skipped..], node));
        all.filter(|(name, _)| !name.is_empty() && !name.contains('/'))
    }

    pub fn apply(&mut self, relink: &Relink) {
        if let Some(path) = &relink.remove {
            self.0.remove(path);
            self.0.extract_if(below(path), |_, _| true).for_each(drop);
        }
        self.0.extend(relink.add.clone());
    }

    /// Drops whatever lies in a folder that is not there.
    pub fn drop_orphans(&mut self) {
        for (path, node) in std::mem::take(&mut self.0) {
            if path == "/" || self.0.contains_key(folder_of(&path)) {
                self.0.insert(path, node);
            }
        }
    }
}

fn text(path: &Path) -> &str {
    path.to_str().expect("tests name their files in UTF-8")
}

fn folder_of(path: &str) -> &str {
    &path[..path.rfind('/').expect("tests use absolute paths").max(1)]
}

/// Every path that begins with the folder's and a slash, which `0` follows in ASCII.
fn below(folder: &str) -> Range<String> {
    let folder = folder.trim_end_matches('/');
    [folder, "/"].concat()..[folder, "0"].concat()
}
