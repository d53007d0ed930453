//! A group's lag over several partitions.

use std::time::Duration;

use tidelog_broker::PartitionLag;

/// The lag in those partitions that are in service.
#[derive(Clone, Copy)]
pub struct TotalLag {
    pub records: u64,
    /// The age of the oldest unread record.
    pub age: Duration,
    /// False if a partition is out of service, so that the true figures can be larger.
    pub is_complete: bool,
}

impl TotalLag {
    pub fn of(lags: &[PartitionLag]) -> TotalLag {
        let known = || lags.iter().flat_map(|it| &it.progress);
        TotalLag {
            records: known().map(|it| it.lag).sum(),
            age: known().map(|it| it.age).max().unwrap_or_default(),
            is_complete: known().count() == lags.len(),
        }
    }

    /// The total, or `None` if it is unknown.
    pub fn exact(self) -> Option<TotalLag> {
        self.is_complete.then_some(self)
    }
}
