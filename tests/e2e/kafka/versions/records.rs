//! The APIs that producers and consumers need to move records.

use kafka_protocol::messages::fetch_request::ForgottenTopic;

use super::*;

/// What a topic that does not exist gets, from APIs that go by id from version 13.
fn unknown(it: &Scene) -> Result<(), Code> {
    Err(it.since(13, Code::UnknownTopicId).unwrap_or(Code::UnknownTopicOrPartition))
}

pub fn api_versions_lists_itself(it: &mut Scene) {
    let request = ApiVersionsRequest::default()
        .with_client_software_name(text("tester"))
        .with_client_software_version(text("1.0"));
    let reply = it.ask(&request);
    let itself = only(reply.api_keys.iter().filter(|api| api.api_key == ApiVersionsRequest::KEY));
    assert!(reply.error_code == 0 && itself.max_version >= it.version);
}

pub fn metadata_describes_the_node_and_topics(it: &mut Scene) {
    let request = metadata(&["t", "a/b"]).with_include_topic_authorized_operations(it.version >= 8);
    let reply = it.ask(&request);
    assert_eq!(only(reply.brokers).node_id, NODE);
    assert_eq!(reply.cluster_id.is_some(), it.version >= 2);
    let codes = reply.topics.iter().map(|topic| topic.error_code);
    assert_outcomes(codes, &[Ok(()), Err(Code::InvalidTopicException)]);
    assert_eq!(reply.topics[0].topic_id, it.since(10, it.topic.id).unwrap_or_default());
    let partition = &reply.topics[0].partitions[1];
    assert_eq!((partition.partition_index, partition.leader_id), (1, NODE));
    assert_eq!(
        (&partition.isr_nodes[..], partition.leader_epoch >= 0),
        (&[NODE][..], it.version >= 7)
    );

    // An empty list means all topics in version 0, and none later.
    assert_eq!(it.ask(&metadata(&[])).topics.len(), usize::from(it.version == 0));
    if it.version >= 1 {
        assert_eq!(it.ask(&MetadataRequest::default().with_topics(None)).topics.len(), 1);
    }
    if it.version >= 10 {
        let mut by_id = metadata(&[""]);
        let wanted = &mut by_id.topics.as_mut().unwrap()[0];
        (wanted.name, wanted.topic_id) = (None, Topic::missing().id);
        assert_outcomes([only(it.ask(&by_id).topics).error_code], &[Err(Code::UnknownTopicId)]);
    }
}

pub fn produce_stores_a_batch(it: &mut Scene) {
    let end = it.client.look_up(&it.topic, LATEST).0;
    let mut request = it.topic.produce(0, batch(&["v"]));
    request.topic_data.extend(Topic::missing().produce(0, batch(&["v"])).topic_data);
    request.topic_data.extend(it.topic.produce(1, "junk".into()).topic_data);
    let topics = it.ask(&request).responses;
    assert!(topics[0].name == it.topic.name || topics[0].topic_id == it.topic.id);
    let results = Vec::from_iter(topics.into_iter().map(|topic| only(topic.partition_responses)));
    let codes = results.iter().map(|result| result.error_code);
    assert_outcomes(codes, &[Ok(()), unknown(it), Err(Code::InvalidRecord)]);
    assert_eq!(
        (results[0].base_offset, results[2].error_message.is_some()),
        (end, it.version >= 8)
    );
}

pub fn fetch_returns_records(it: &mut Scene) {
    let mut request =
        it.topic.fetch([(0, 0), (1, 9)]).with_isolation_level(1).with_rack_id(text("r"));
    request.topics.extend(Topic::missing().fetch([(0, 0)]).topics);
    let forgotten = ForgottenTopic::default().with_topic(text("old")).with_partitions(vec![3, 4]);
    request.forgotten_topics_data.extend(it.since(7, forgotten));
    let first = &mut request.topics[0].partitions[0];
    (first.replica_directory_id, first.high_watermark) = (Uuid::from_u128(5), 2);

    let topics = it.ask(&request).responses;
    assert!(topics[0].topic == it.topic.name || topics[0].topic_id == it.topic.id);
    let codes = topics.iter().flat_map(|topic| &topic.partitions).map(|data| data.error_code);
    assert_outcomes(codes, &[Ok(()), Err(Code::OffsetOutOfRange), unknown(it)]);
    let data = &topics[0].partitions[0];
    assert_eq!(values_in(data), ["a", "b"]);
    assert_eq!((data.high_watermark, data.log_start_offset), (2, it.since(5, 0).unwrap_or(-1)));
}

pub fn list_offsets_finds_a_time(it: &mut Scene) {
    let mut request = it.topic.list_offsets(5);
    request.topics.extend(Topic::missing().list_offsets(LATEST).topics);
    let found = Vec::from_iter(it.ask(&request).topics.into_iter().map(|it| only(it.partitions)));
    let codes = found.iter().map(|partition| partition.error_code);
    assert_outcomes(codes, &[Ok(()), Err(Code::UnknownTopicOrPartition)]);
    assert_eq!((found[0].offset, found[0].timestamp, found[1].offset), (0, 1000, -1));
    assert_eq!(found[0].leader_epoch >= 0, it.version >= 4);
}

pub fn offset_for_leader_epoch_finds_the_end(it: &mut Scene) {
    let epoch = it.client.describe("t").unwrap().partitions[0].leader_epoch;
    let mut request = it.topic.end_of_epoch(epoch);
    request.topics.extend(Topic::missing().end_of_epoch(epoch).topics);
    let ends = Vec::from_iter(it.ask(&request).topics.into_iter().map(|it| only(it.partitions)));
    let codes = ends.iter().map(|end| end.error_code);
    assert_outcomes(codes, &[Ok(()), Err(Code::UnknownTopicOrPartition)]);
    assert_eq!((ends[0].leader_epoch, ends[0].end_offset), (epoch, 2));
}

pub fn init_producer_id_gives_new_ids(it: &mut Scene) {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let (first, second) = (it.ask(&request), it.ask(&request));
    assert_eq!((first.error_code, first.producer_epoch), (0, 0));
    assert!(first.producer_id.0 >= 0 && first.producer_id != second.producer_id);

    let request = init_producer_id(&it.name());
    let (first, second) = (it.ask(&request), it.ask(&request));
    assert_eq!((second.producer_id, second.producer_epoch), (first.producer_id, 1));
    if it.version >= 3 {
        let zombie = request.clone().with_producer_id(first.producer_id).with_producer_epoch(0);
        let fenced = it.since(4, Code::ProducerFenced).unwrap_or(Code::InvalidProducerEpoch);
        assert_outcomes([it.ask(&zombie).error_code], &[Err(fenced)]);
    }
    let refused = it.ask(&request.with_transaction_timeout_ms(FOR_EVER_MS));
    assert_outcomes([refused.error_code], &[Err(Code::InvalidTransactionTimeout)]);
}
