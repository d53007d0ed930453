//! EndTxn 0 to 5. The reply follows the markers, so the next transaction need not be tried again.
//! From version 5 on, each transaction has an epoch of its own (KIP-890).

use tidelog_coordinator::transaction::TxnProtocol;
use tidelog_protocol::ErrorKind;

use super::prelude::*;

const FIRST_WITH_FENCED: i16 = 2;
const FIRST_WITH_NEW_EPOCH: i16 = 5;

impl Api for EndTxnRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;
    const FIELDS: &[Field] = fields! {
        transactional_id: STRING, producer_id: INT64, producer_epoch: INT16, committed: BOOL
    };

    async fn answer(self, call: &Call) -> EndTxnResponse {
        let txn_ref = txn_ref(&self.transactional_id, self.producer_id, self.producer_epoch);
        let is_old = call.version < FIRST_WITH_NEW_EPOCH;
        let protocol = if is_old { TxnProtocol::OldKafka } else { TxnProtocol::Kafka };
        let response = EndTxnResponse::default();
        let end = async { call.access.transaction(&txn_ref)?.end(self.committed, protocol).await };
        match end.await {
            Ok(_) if is_old => response,
            Ok(next) => response
                .with_producer_id(ProducerId(next.producer_id))
                .with_producer_epoch(next.epoch()),
            Err(error) if error.kind() == ErrorKind::TransactionAborted => {
                response.with_error_code(Code::InvalidTxnState.code())
            }
            Err(error) => response.with_error_code(
                Refusal::of_transaction(error).fenced_since(FIRST_WITH_FENCED, call.version).code,
            ),
        }
    }
}
