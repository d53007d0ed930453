//! Finds the paths of a filter that no record has had, from the report that comes with each reply.

use tidelog_proto::v1;

#[derive(Debug, Default)]
pub(super) struct MissingPaths {
    /// The paths that every report has listed as missing, less those already taken. This is `None`
    /// until the filter has been applied to a record.
    paths: Option<Vec<String>>,
}

impl MissingPaths {
    pub fn note(&mut self, v1::FilterReport { missing_paths }: v1::FilterReport) {
        match &mut self.paths {
            Some(paths) => paths.retain(|path| missing_paths.contains(path)),
            None => self.paths = Some(missing_paths),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.paths.as_ref().is_none_or(Vec::is_empty)
    }

    /// Returns the paths that are missing so far. No path is returned twice.
    pub fn take(&mut self) -> Vec<String> {
        self.paths.as_mut().map(std::mem::take).unwrap_or_default()
    }
}
