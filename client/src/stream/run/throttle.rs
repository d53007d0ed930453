//! Pauses the inputs that are read faster than the rest of the job can use them.

use super::Plan;
use crate::Consumer;
use crate::stream::engine::{Engine, Node};

/// The inputs wait while more parcels than this do: two commits' worth, if they are full.
const MAX_UNREAD_PARCELS: u64 = 64;
/// A shard gets a parcel and a marker from every commit, however small.
const USUAL_UNREAD: u64 = 4;

/// Tells whether anything is paused.
pub fn apply(plan: &Plan, engine: &mut Engine, consumer: &mut Consumer) -> bool {
    let holdings = consumer.holdings();
    let shards =
        holdings.iter().filter(|it| matches!(plan.node(&it.bookmark.topic), Node::Step(_)));
    let parcels: u64 = shards.map(|it| it.unread.unwrap_or(0).saturating_sub(USUAL_UNREAD)).sum();
    let ahead = engine.too_far_ahead();
    consumer.pause_only(|topic, partition| match plan.node(topic) {
        Node::Input(input) => parcels > MAX_UNREAD_PARCELS || ahead.contains(&(input, partition)),
        Node::Step(_) => false,
    })
}
