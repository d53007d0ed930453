//! InitProducerId 0 to 5, without a transactional id.

use super::prelude::*;

impl Api for InitProducerIdRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;
    const FIELDS: &[Field] = &[TEXT, I32, I64.since(3), I16.since(3)];

    async fn answer(self, call: Call) -> InitProducerIdResponse {
        let id = match self.transactional_id {
            Some(_) => Err(Refusal::of(Code::InvalidRequest)),
            None => {
                call.blocking(|call| call.broker.new_producer_id()).await.map_err(Refusal::of_group)
            }
        };
        let response = InitProducerIdResponse::default();
        match id {
            Ok(id) => response.with_producer_id(ProducerId(id)),
            Err(refusal) => response.with_error_code(refusal.code).with_producer_epoch(-1),
        }
    }
}
