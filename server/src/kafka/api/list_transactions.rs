//! ListTransactions 0 to 2. Clients ask every node and add up the answers, so only the coordinator
//! lists anything.

use std::collections::BTreeSet;

use kafka_protocol::messages::list_transactions_response::TransactionState;
use tidelog_broker::access::Coordinator;
use tidelog_coordinator::catalog::compile_pattern;
use tidelog_coordinator::transaction::TransactionMetadata;

use super::prelude::*;

/// Kafka has these too, and no transaction here is ever in them.
const UNUSED_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

impl Api for ListTransactionsRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;
    const FIELDS: &[Field] = fields! {
        state_filters: [STRING], producer_id_filters: [INT64], duration_filter: INT64.since(1),
        transactional_id_pattern: STRING.since(2)
    };

    async fn answer(self, call: &Call) -> ListTransactionsResponse {
        let is_known =
            |name: &str| STATES.iter().any(|it| it.1 == name) || UNUSED_STATES.contains(&name);
        let unknown = self.state_filters.iter().filter(|name| !is_known(name)).cloned();
        let response =
            ListTransactionsResponse::default().with_unknown_state_filters(unknown.collect());
        let all = match Nodes::of(call).is_elsewhere(Coordinator::Transactions) {
            true => Ok(Vec::new()),
            false => call.access.list_transactions().await,
        };
        let all = all.map_err(|error| {
            Refusal::of_transaction(error)
                .recode(Code::NotCoordinator, Code::CoordinatorLoadInProgress)
        });
        match all.and_then(|all| choose(call, &self, all)) {
            Ok(states) => response.with_transaction_states(states),
            Err(refusal) => response.with_error_code(refusal.code),
        }
    }
}

fn choose(
    call: &Call,
    request: &ListTransactionsRequest,
    all: Vec<(String, TransactionMetadata)>,
) -> Result<Vec<TransactionState>, Refusal> {
    let pattern = request.transactional_id_pattern.as_deref().filter(|it| !it.is_empty());
    let pattern = pattern.map(compile_pattern).transpose();
    let pattern = pattern.map_err(|_| Refusal::of(Code::InvalidRegularExpression))?;
    let states: BTreeSet<_> = request.state_filters.iter().map(|name| name.as_str()).collect();
    let producers: BTreeSet<_> = request.producer_id_filters.iter().map(|id| id.0).collect();
    let (now, min_age) = (call.access.now().0, request.duration_filter);
    let chosen = all.into_iter().filter(|(id, metadata)| {
        (states.is_empty() || states.contains(state_in(metadata.phase())))
            && (producers.is_empty() || producers.contains(&metadata.producer_id))
            && (min_age < 0 || metadata.started_at.is_some_and(|since| now - since > min_age))
            && pattern.as_ref().is_none_or(|pattern| pattern.is_match(id))
    });
    let encode = |(id, metadata): (String, TransactionMetadata)| {
        TransactionState::default()
            .with_transactional_id(TransactionalId(text(id)))
            .with_producer_id(ProducerId(metadata.producer_id))
            .with_transaction_state(text(state_in(metadata.phase())))
    };
    Ok(chosen.map(encode).collect())
}
