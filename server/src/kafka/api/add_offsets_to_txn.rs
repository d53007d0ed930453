//! AddOffsetsToTxn 0 to 4. All groups share one log, so the group's name only has to be one that
//! the caller may commit to.

use super::prelude::*;

const FIRST_WITH_FENCED: i16 = 2;

impl Api for AddOffsetsToTxnRequest {
    const SERVED: RangeInclusive<i16> = 0..=4;
    const FIELDS: &[Field] = fields! {
        transactional_id: STRING, producer_id: INT64, producer_epoch: INT16, group_id: STRING
    };

    async fn answer(self, call: &Call) -> AddOffsetsToTxnResponse {
        let txn_ref = txn_ref(&self.transactional_id, self.producer_id, self.producer_epoch);
        let add = async {
            call.access.require(Right::Write, Resource::Group, &self.group_id)?;
            call.access.transaction(&txn_ref)?.add_partitions(&[LogId::BOOKMARKS]).await
        };
        let outcome = add.await.map_err(Refusal::of_transaction);
        let refusal = Refusal::in_outcome(&outcome).fenced_since(FIRST_WITH_FENCED, call.version);
        AddOffsetsToTxnResponse::default().with_error_code(refusal.code)
    }
}
