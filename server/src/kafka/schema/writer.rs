//! Makes up requests from each API's fields.

use bytes::{BufMut, Bytes};
use fastrand::Rng;
use kafka_protocol::protocol::Request;

use super::{Field, Type};
use crate::kafka::api::table::handler_of;
use crate::kafka::dispatch::{Api, Validated};
use crate::kafka::error::Fatal;

pub fn validate<A: Request>(version: i16, body: Bytes) -> Result<Validated, Fatal> {
    handler_of(A::KEY)?.validate(version, body)
}

pub fn decode<A: Api + Request>(version: i16, body: Bytes) -> Result<A, Fatal> {
    validate::<A>(version, body)?.decode()
}

/// Calls a generic function with the request of each API that is served, and each of its versions.
macro_rules! for_each_api {
    ($check:ident) => {
        for_each_api!($check: ApiVersionsRequest MetadataRequest ProduceRequest FetchRequest
            ListOffsetsRequest OffsetForLeaderEpochRequest InitProducerIdRequest
            FindCoordinatorRequest OffsetCommitRequest OffsetFetchRequest OffsetDeleteRequest
            JoinGroupRequest SyncGroupRequest HeartbeatRequest LeaveGroupRequest
            ConsumerGroupHeartbeatRequest ConsumerGroupDescribeRequest DescribeGroupsRequest
            ListGroupsRequest DeleteGroupsRequest CreateTopicsRequest DeleteTopicsRequest
            CreatePartitionsRequest DeleteRecordsRequest DescribeConfigsRequest AlterConfigsRequest
            IncrementalAlterConfigsRequest DescribeClusterRequest DescribeTopicPartitionsRequest
            DescribeLogDirsRequest AddPartitionsToTxnRequest AddOffsetsToTxnRequest
            TxnOffsetCommitRequest EndTxnRequest ListTransactionsRequest DescribeTransactionsRequest
            DescribeProducersRequest WriteTxnMarkersRequest SaslHandshakeRequest
            SaslAuthenticateRequest DescribeAclsRequest CreateAclsRequest DeleteAclsRequest
            DescribeUserScramCredentialsRequest AlterUserScramCredentialsRequest
            DescribeClientQuotasRequest AlterPartitionReassignmentsRequest
            ListPartitionReassignmentsRequest ElectLeadersRequest DescribeQuorumRequest)
    };
    ($check:ident: $($request:ident)*) => {{
        let checked = [$(<$request as Request>::KEY),*];
        assert!(APIS.iter().all(|api| checked.contains(&(api.key as i16))), "an API is missing here");
        let mut all = Vec::new();
        $(all.extend(<$request as Api>::SERVED.map($check::<$request>));)*
        all
    }};
}
pub(crate) use for_each_api;

/// Writes the tags that end a request's header, and then its body.
pub struct Writer {
    pub bytes: Vec<u8>,
    pub random: Rng,
    version: i16,
    pub is_flexible: bool,
    first_tag: u8,
}

impl Writer {
    /// Its structures have tags from `first_tag` on. The decoder knows some of the lowest.
    pub fn request<A: Api>(version: i16, seed: u64, first_tag: u8) -> Writer {
        let (random, is_flexible) = (Rng::with_seed(seed), A::header_version(version) >= 2);
        let bytes = Vec::from_iter(is_flexible.then_some(0));
        let mut writer = Writer { bytes, random, version, is_flexible, first_tag };
        writer.structure(A::FIELDS);
        writer
    }

    fn structure(&mut self, fields: &[Field]) {
        let version = self.version;
        let present = fields.iter().filter(|field| field.is_always_sent_in(version));
        present.for_each(|field| self.field(field));
        if self.is_flexible {
            let count = self.random.u8(..5).saturating_sub(2);
            self.bytes.push(count);
            for number in self.first_tag..self.first_tag + count {
                let size = self.random.choice([0, 1, 8, 13, 16]).unwrap();
                self.bytes.extend([number, size]);
                self.fill(size.into());
            }
        }
    }

    fn field(&mut self, field: &Field) {
        match field.kind {
            Type::Fixed(len) => self.fill(len),
            Type::String => (0..self.length(2)).for_each(|_| self.fill(1)),
            Type::Bytes => (0..self.length(4)).for_each(|_| self.fill(1)),
            Type::Values(item) => (0..self.length(4)).for_each(|_| self.field(item)),
            Type::Structs(fields) => (0..self.length(4)).for_each(|_| self.structure(fields)),
            Type::NullableStruct(_) if self.random.bool() => self.bytes.put_i8(-1),
            Type::NullableStruct(fields) => {
                self.bytes.push(1);
                self.structure(fields);
            }
        }
    }

    /// With bytes that suit a number, a switch or text alike.
    fn fill(&mut self, len: usize) {
        self.bytes.extend((0..len).map(|_| self.random.u8(..2)));
    }

    fn length(&mut self, width: usize) -> u8 {
        let length = self.random.u8(..4);
        match self.is_flexible {
            true => self.bytes.push(length + 1),
            false => self.bytes.put_uint(length.into(), width),
        }
        length
    }
}
