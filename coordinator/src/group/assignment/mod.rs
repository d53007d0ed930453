//! The assignment core, which serves every protocol in which the broker assigns the partitions.
//!
//! An *assignor* gives each member a *target*: the partitions that it should have. The
//! [`Reconciler`] then moves each member's *leases*, the partitions that it does have, towards its
//! target. A protocol adds, edits and removes members through the reconciler, and tells it which
//! partitions a member has given up. How members are told is the protocol's own business.

mod range;
mod reconciler;
pub(super) mod uniform;

pub(super) use reconciler::Reconciler;
