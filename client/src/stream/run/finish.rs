//! Whether a group has dealt with all of its inputs up to their ends, in whichever copies.

use super::Plan;
use crate::{Isolation, PartitionOffset, Position, Result};

/// A step's parcels are counted only once all that feeds it is known to be done, so none can follow.
pub async fn has_finished(plan: &Plan, ends: &[Vec<PartitionOffset>]) -> Result<bool> {
    for (input, ends) in plan.topology.inputs.iter().zip(ends) {
        if !has_reached(plan, &input.topic, ends).await? {
            return Ok(false);
        }
    }
    let admin = plan.client.admin();
    for step in &plan.steps {
        let ends =
            admin.list_offsets_with(&step.shuffle, &[], Position::End, Isolation::Uncommitted);
        if !has_reached(plan, &step.shuffle, &ends.await?).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn has_reached(plan: &Plan, topic: &str, ends: &[PartitionOffset]) -> Result<bool> {
    let bookmarks = plan.client.admin().bookmarks(plan.group(), &[topic]).await?;
    Ok(ends.iter().all(|end| {
        bookmarks.iter().any(|it| it.partition == end.partition && it.offset >= end.offset)
    }))
}
