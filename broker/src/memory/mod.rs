//! Memory pools, which bound what requests and replies take over all connections.
//!
//! # The model
//!
//! A [`Pool`] has a fixed number of bytes, and each connection has a [`PoolHandle`] on it. Using
//! memory takes two steps. First the connection *charges* the bytes, which never fails, and gives a
//! [`MemoryPermit`] that keeps them charged until it is dropped. Then the connection waits until the
//! pool has *granted* all that is charged. The first 16 KiB, the *allowance*, need no grant. Waiting
//! connections are queued, and served in order as permits are dropped.
//!
//! Beside the pool stands its *reserve*, which one connection at a time may use. The reserve serves
//! a request that is too large for the pool. It also serves a connection that cannot release anything
//! until it gets more, such as one with several unfinished requests.
//!
//! There is also an *express lane* of an eighth of the pool's size. A connection that needs little takes
//! it from there if it would otherwise have to wait.
//!
//! # The guarantees
//!
//! | Guarantee | How it is kept |
//! |---|---|
//! | Memory is bounded | Grants never exceed the pool, the reserve and the express lane |
//! | A small request never waits for another connection | The allowance |
//! | A light client does not queue behind heavy ones | The express lane |
//! | Nobody waits for memory that it holds itself | The reserve |
//! | A peer that has not logged in cannot take memory | It gets only its allowance |
//! | A flood of half requests leaves room for others | Peers that have never sent a whole request are served last, and only while half of the pool is free |
//! | A slow peer cannot keep memory from others | While connections wait, holders that make no progress are closed, the largest first |
//! | A long poll is not closed without need | Holders that make no progress may keep a quarter of the pool between them |

mod budget;
mod handle;
mod peer;
mod pool;
#[cfg(test)]
mod tests;
mod usage;

pub use budget::ReplyBudget;
pub use handle::{BusyGuard, MemoryPermit, PoolHandle};
pub use peer::PeerStatus;
pub use pool::Pool;
