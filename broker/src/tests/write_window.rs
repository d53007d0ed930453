//! Heavy writers wait for the disk while light ones are slowed by them.

use std::pin::pin;

use futures_util::FutureExt;

use super::*;

const HEAVY_BYTES: usize = 600 << 10;

/// Has a small append to the topic `light` wait for a sync that takes this long.
fn rig_after_light_sync(time: Duration, heavy_settings: Pairs) -> Rig {
    let rig = Rig::new(0);
    rig.create("light", 1, &[]);
    rig.create("heavy", 2, heavy_settings);
    rig.run_syncs();
    let (written, sim) = (rig.write("light", 0, "small").unwrap(), rig.sim.clone());
    rig.sim.interleave(|| rig.run_syncs(), move |_| sim.advance(time));
    written.sync().unwrap();
    rig
}

impl Rig {
    /// Ends once a large batch has been written to its segment.
    async fn write_heavily(&self, partition: u32) {
        let (topic, mut builder) = (self.get("heavy"), Builder::default());
        builder.push(self.now(), None, Some(&vec![0; HEAVY_BYTES]), std::iter::empty());
        let partitions = &self.services.partitions;
        let append =
            partitions.append(&topic, partition, builder.into_batch(), Acknowledgement::default());
        drop(append.await.unwrap());
    }
}

#[test]
fn after_a_slow_light_sync_a_heavy_batch_waits_for_the_sync_of_another_and_a_light_one_does_not() {
    for settings in [&[], ASYNC] {
        let rig = rig_after_light_sync(SECOND, settings);
        assert!(rig.write_heavily(0).now_or_never().is_some());
        let mut second = pin!(rig.write_heavily(1));
        assert!(second.as_mut().now_or_never().is_none());
        drop(rig.write("light", 0, "small").unwrap());
        // Nobody waits for the first batch's acknowledgement, and its permit still comes back.
        rig.run_syncs();
        assert!(second.now_or_never().is_some());
    }
}

#[test]
fn heavy_batches_do_not_wait_while_light_syncs_are_quick_or_long_past() {
    let (quick, past) =
        (rig_after_light_sync(Duration::ZERO, &[]), rig_after_light_sync(SECOND, &[]));
    past.sim.advance(MINUTE);
    for rig in [quick, past] {
        (0..4).for_each(|count| assert!(rig.write_heavily(count % 2).now_or_never().is_some()));
    }
}

#[test]
fn a_heavy_batch_that_is_refused_gives_its_permit_back() {
    let rig = rig_after_light_sync(SECOND, &[]);
    rig.sim.inject(0, tidelog_storage::disk::sim::Fault::Fail(std::io::ErrorKind::Other));
    assert!(rig.write("heavy", 0, &"x".repeat(HEAVY_BYTES)).is_err());
    assert!(rig.write_heavily(1).now_or_never().is_some());
}
