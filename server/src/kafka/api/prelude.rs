//! What nearly every API's file uses.

pub use std::ops::RangeInclusive;

pub use kafka_protocol::ResponseError as Code;
pub use kafka_protocol::messages::*;
pub use tidelog_protocol::{Resource, Right};

pub use super::groups::*;
pub use super::lists::*;
pub use super::operations::*;
pub use super::transactions::*;
pub use crate::kafka::call::*;
pub use crate::kafka::dispatch::Api;
pub(super) use crate::kafka::error::with_outcome;
pub use crate::kafka::error::{Fatal, Refusal, code_of, refuse};
pub use crate::kafka::nodes::{NO_NODE, Nodes, wire_id};
pub use crate::kafka::schema::*;
pub use tidelog_broker::Topic;
pub use tidelog_broker::access::Access;
pub use tidelog_storage::log::LogId;
