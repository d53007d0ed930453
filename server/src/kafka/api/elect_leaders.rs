//! ElectLeaders 0 to 2. An unclean election picks the longest log at hand, where Kafka picks the first.

use std::sync::Arc;

use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use tidelog_broker::access::Election;

use super::prelude::*;

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

/// A partition's number, and the partition if it needs an election.
type Candidate = (i32, Result<(Arc<Topic>, u32), Refusal>);

impl Api for ElectLeadersRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;
    const FIELDS: &[Field] = fields! {
        election_type: INT8.since(1), topic_partitions: [topic: STRING, partitions: [INT32]],
        timeout_ms: INT32
    };

    async fn answer(self, call: &Call) -> ElectLeadersResponse {
        let election =
            if self.election_type == UNCLEAN { Election::Unclean } else { Election::Preferred };
        let mut outcome = match self.election_type {
            PREFERRED | UNCLEAN => call.access.require_admin().map_err(Refusal::from),
            other => refuse(Code::InvalidRequest, format!("there is no type of election {other}")),
        };
        let topics = candidates(self, call, election);
        let needed = topics.iter().flat_map(|(_, all)| all).filter_map(|(_, it)| it.as_ref().ok());
        let logs = Vec::from_iter(needed.map(|(topic, partition)| topic.log(*partition)));
        if outcome.is_ok() && !logs.is_empty() && call.settings().is_clustered() {
            outcome = call.access.elect(election, logs).await.map_err(Refusal::of_controller);
        }

        let failure = match election {
            Election::Preferred => Code::PreferredLeaderNotAvailable,
            Election::Unclean => Code::EligibleLeadersNotAvailable,
        };
        let result = |(index, candidate): Candidate| {
            let elected = outcome.clone().and(candidate).and_then(|(topic, partition)| {
                if needs(election, &topic, partition) { Err(Refusal::of(failure)) } else { Ok(()) }
            });
            with_outcome!(PartitionResult, &elected).with_partition_id(index)
        };
        let results = topics.into_iter().map(|(name, all)| {
            ReplicaElectionResult::default()
                .with_topic(name)
                .with_partition_result(all.into_iter().map(result).collect())
        });
        ElectLeadersResponse::default()
            .with_error_code(if call.version > 0 { code_of(&outcome) } else { 0 })
            .with_replica_election_results(results.collect())
    }
}

fn needs(election: Election, topic: &Topic, partition: u32) -> bool {
    let placement = topic.placement(partition);
    let destination = placement.moving.map_or(placement.replicas, |it| it.to);
    match election {
        Election::Preferred => placement.leader != destination.first().copied(),
        Election::Unclean => placement.leader.is_none(),
    }
}

/// A request that names no partition is about all, and is told only of those that need an election.
fn candidates(
    request: ElectLeadersRequest,
    call: &Call,
    election: Election,
) -> Vec<(TopicName, Vec<Candidate>)> {
    let Some(wanted) = request.topic_partitions else {
        let of_topic = |topic: Arc<Topic>| {
            let needed = (0..topic.def.partitions()).filter(|it| needs(election, &topic, *it));
            (name_of(&topic), needed.map(|it| (it as i32, Ok((topic.clone(), it)))).collect())
        };
        return call.access.topics().into_iter().map(of_topic).collect();
    };
    let candidate = |name: &str, index| {
        let (topic, partition) = call.partition(name, index)?;
        match needs(election, &topic, partition) {
            true => Ok((topic, partition)),
            false => Err(Refusal::of(Code::ElectionNotNeeded)),
        }
    };
    let of_topic = wanted.into_iter().map(|it| {
        let all = distinct(it.partitions, |index| *index)
            .map(|index| (index, candidate(&it.topic, index)));
        (it.topic.clone(), all.collect())
    });
    of_topic.collect()
}
