//! What can go wrong with a file. Each error names the file.

use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The operating system refused the operation. A later attempt may succeed.
    #[error("cannot {action} {path:?}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    /// The file does not hold what was written to it.
    #[error("{path:?} is damaged at byte {position}: {reason}")]
    Corrupt { path: PathBuf, position: u64, reason: String },
    /// A file that should exist does not.
    #[error("{path:?} is missing")]
    Missing { path: PathBuf },
    /// An earlier run found damage, and recorded this description of it.
    #[error("{0}")]
    Quarantined(String),
    #[error("{path:?} has format version {version}, which only a newer Tidelog can read")]
    NewerFormat { path: PathBuf, version: u32 },
}

impl Error {
    pub fn io(action: &'static str, path: &Path, cause: impl Into<io::Error>) -> Error {
        Error::Io { action, path: path.to_owned(), cause: cause.into() }
    }

    pub fn corrupt(path: &Path, position: u64, reason: impl ToString) -> Error {
        Error::Corrupt { path: path.to_owned(), position, reason: reason.to_string() }
    }

    /// Whether trying again is pointless until someone has mended the files.
    pub fn is_damage(&self) -> bool {
        !matches!(self, Error::Io { .. })
    }

    /// The error, and what to do about it in the data folder at `root`.
    pub fn with_remedy(&self, root: &Path) -> String {
        match self {
            Error::Io { .. } | Error::NewerFormat { .. } => self.to_string(),
            _ => format!(
                "{self}; with the broker stopped, run `tidelog log repair --data-dir {}`",
                root.display()
            ),
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.io_kind() == Some(io::ErrorKind::NotFound)
    }

    pub fn is_disk_full(&self) -> bool {
        matches!(self.io_kind(), Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    }

    fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Error::Io { cause, .. } => Some(cause.kind()),
            _ => None,
        }
    }
}
