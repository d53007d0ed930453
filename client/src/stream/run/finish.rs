//! Finds out whether the copies of a job have together processed all inputs up to their ends.

use super::plan::Plan;
use crate::{PartitionOffset, Result};

/// Checks the inputs first and then the steps in order. A shuffle topic's end is thus looked up
/// only once everything upstream is done, when no batch can be added to it any more.
pub async fn has_finished(plan: &Plan) -> Result<bool> {
    let (Some(ends), Some(_)) = (&plan.ends, &plan.options.group) else { return Ok(false) };
    for (input, ends) in plan.topology.inputs.iter().zip(ends) {
        if !has_reached(plan, &input.topic, ends).await? {
            return Ok(false);
        }
    }
    let admin = plan.client.admin();
    for step in &plan.steps {
        let ends = admin.high_watermarks(&step.shuffle, &[]);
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
