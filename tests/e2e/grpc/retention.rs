//! What the broker removes by itself, on a real clock and real files.

use std::path::Path;

use super::*;

/// Whether some file under `path` holds `text`. Files may vanish while it looks.
fn holds(path: &Path, text: &str) -> bool {
    match std::fs::read_dir(path) {
        Ok(items) => items.flatten().any(|item| holds(&item.path(), text)),
        Err(_) => memchr::memmem::find(&std::fs::read(path).unwrap_or_default(), text.as_bytes())
            .is_some(),
    }
}

#[tokio::test]
async fn a_ttl_empties_an_idle_topic_and_its_offsets_go_on() {
    // It is paused at first, so that the records can be seen however slow the machine is.
    let mut api = Api::start(1, &[("retention.ms", "2s"), ("retention.paused", "true")]).await;
    api.produce(write(0, &["perishable", "perishable"])).await;
    assert!(holds(&api.broker.data_dir(), "perishable"));
    let unset = vec!["retention.paused".into()];
    let resume = AlterTopicRequest { name: TOPIC.into(), unset, ..Default::default() };
    api.admin().alter_topic(resume).await.unwrap();

    eventually("the bytes leave the disk", || !holds(&api.broker.data_dir(), "perishable"));
    assert_eq!(api.records(0).await, []);
    api.restart();
    let kind = refusal(api.log().fetch(read(0, 0)).await);
    assert!(matches!(kind, ErrorKind::OffsetOutOfRange { start, .. } if start.0 == 2), "{kind:?}");
    assert_eq!(api.produce(write(0, &["next"])).await.base_offset, 2);
}

#[tokio::test]
async fn compaction_runs_by_itself_and_keeps_offsets() {
    let api = Api::start(1, &[("cleanup.policy", "compact"), ("segment.ms", "1s")]).await;
    api.produce(routed([keyed("a", "stale"), keyed("b", "only"), keyed("a", "latest")])).await;
    eventually("the old value leaves the disk", || !holds(&api.broker.data_dir(), "stale"));
    let records = api.records(0).await;
    assert_eq!(values(&records), ["only", "latest"]);
    assert_eq!([records[0].offset, records[1].offset], [1, 2]);
}

#[tokio::test]
async fn a_size_cap_drops_the_oldest_records() {
    const CAP: u64 = 64 << 10;
    let (api, value) = (Api::start(1, &[("retention.bytes", "64KiB")]).await, "x".repeat(7000));
    for _ in 0..30 {
        api.produce(write(0, &[&value])).await;
    }
    let state = eventually_async("the partition is down to its cap", async || {
        api.partitions().await.pop().filter(|state| state.bytes < CAP + CAP / 8)
    });
    let state = state.await;
    assert!(state.bytes >= CAP && state.end_offset == 30, "{state:?}");
    let offsets = Vec::from_iter(api.records(0).await.iter().map(|record| record.offset));
    assert_eq!(offsets, Vec::from_iter(state.start_offset..30));
}
