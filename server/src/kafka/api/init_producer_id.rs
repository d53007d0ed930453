//! InitProducerId 0 to 5. A transaction that was left open is aborted within the call, where Kafka
//! has the client ask again. A producer whose transaction timed out can get its next epoch here.

use std::time::Duration;

use tidelog_protocol::ErrorKind;

use super::prelude::*;

const FIRST_WITH_FENCED: i16 = 4;

impl Api for InitProducerIdRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;
    const FIELDS: &[Field] = fields! {
        transactional_id: STRING, transaction_timeout_ms: INT32, producer_id: INT64.since(3),
        producer_epoch: INT16.since(3)
    };

    async fn answer(self, call: &Call) -> InitProducerIdResponse {
        let response = InitProducerIdResponse::default();
        match init(&call.access, self).await {
            Ok((id, epoch)) => response.with_producer_id(ProducerId(id)).with_producer_epoch(epoch),
            Err(refusal) => response
                .with_error_code(refusal.fenced_since(FIRST_WITH_FENCED, call.version).code)
                .with_producer_epoch(-1),
        }
    }
}

async fn init(access: &Access, request: InitProducerIdRequest) -> Result<(i64, i16), Refusal> {
    let InitProducerIdRequest { transactional_id, producer_id, producer_epoch, .. } = request;
    if (producer_id.0 < 0) != (producer_epoch < 0) {
        return Err(Refusal::of(Code::InvalidRequest));
    }
    let Some(id) = transactional_id else {
        let id = access.new_producer_id().await.map_err(|error| match error.kind() {
            // The other codes would have Java's producer look for a coordinator, and it has no id to look by.
            ErrorKind::Unavailable | ErrorKind::OutcomeUnknown
                if access.settings().is_clustered() =>
            {
                Refusal::because(Code::CoordinatorLoadInProgress, error)
            }
            _ => Refusal::of_transaction(error),
        });
        return Ok((id?, 0));
    };
    let own = (producer_id.0 >= 0).then(|| txn_ref(&id, producer_id, producer_epoch));
    let timeout = Duration::from_millis(request.transaction_timeout_ms.max(0) as u64);
    let metadata =
        access.acquire_id(&id, timeout, own.as_ref()).await.map_err(Refusal::of_transaction)?;
    Ok((metadata.producer_id, metadata.epoch()))
}
