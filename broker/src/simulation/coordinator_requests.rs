//! The transaction coordinator's requests to partitions, delivered again long after they were sent.

use tidelog_coordinator::transaction::TransactionMetadata;
use tidelog_storage::disk::Clock;
use tidelog_storage::log::LogId;
use tidelog_storage::partition::TransactionRequest;

use super::clients::{CoordinatorRequest, Kind};
use super::events::Event;
use super::world::{World, note};
use crate::transactions::participant::{FENCE_LIFETIME, WriteMarker};

impl World {
    /// Keeps a copy of the request that has just admitted the producer to `log`.
    pub fn copy_admission(&mut self, log: LogId, producer_id: i64, producer_epoch: i16) {
        let broker = self.broker();
        let Some(replica) = broker.services.partitions.replica(log) else { return };
        let request = TransactionRequest {
            coordinator_epoch: broker.services.transactions.epoch(),
            leader_epoch: replica.watermarks().epoch,
            producer_id,
            number: replica.with_partition_in_background(|partition| {
                partition.admissions.latest_number(producer_id)
            }),
        };
        let (sent_at, kind) = (self.sim.elapsed(), Kind::Admit { producer_epoch });
        self.coordinator_requests.push(CoordinatorRequest { log, sent_at, request, kind });
    }

    /// Keeps copies of the requests that have ended the transaction which was just `decided`.
    pub fn copy_ending(&mut self, decided: &TransactionMetadata) {
        let Some(outcome) = decided.outcome() else { return };
        let is_its = |it: &&CoordinatorRequest| {
            let TransactionRequest { producer_id, number, .. } = it.request;
            (producer_id, number) == (decided.latest_producer_id(), decided.latest_number())
        };
        let Some(&admitted) = self.coordinator_requests.iter().rfind(is_its) else { return };
        let marker = WriteMarker { request: admitted.request, outcome, bounds: None };
        let kinds = [Kind::Fence, Kind::WriteMarker(marker)];
        self.coordinator_requests.extend(kinds.map(|kind| CoordinatorRequest { kind, ..admitted }));
    }

    /// Delivers one of the latest copies, which are the likeliest to be taken for new requests. None
    /// may have any effect that a client can see.
    pub fn deliver_copy(&mut self) {
        let latest =
            &self.coordinator_requests[self.coordinator_requests.len().saturating_sub(8)..];
        let Some(&copy) = self.rng.choice(latest) else { return };
        if self.sim.elapsed() - copy.sent_at >= FENCE_LIFETIME {
            return;
        }
        note!(self, "    again, {copy:?}");
        self.events.count(Event::LateCoordinatorRequests);
        let (broker, CoordinatorRequest { log, request, .. }) = (self.broker(), copy);
        let participants = &broker.services.transactions.participants;
        match copy.kind {
            Kind::Admit { producer_epoch } => {
                drop(participants.admit(log, request, producer_epoch))
            }
            Kind::Fence => drop(participants.fence(log, request)),
            Kind::WriteMarker(marker) => drop(participants.write_marker(log, marker)),
        }
    }
}
