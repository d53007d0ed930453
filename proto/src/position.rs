//! Positions on the wire.

use tidelog_protocol::{Isolation, Offset, Position, Timestamp};

use crate::v1::position::At;
use crate::v1::{self, Edge};

impl From<Position> for v1::Position {
    fn from(position: Position) -> v1::Position {
        let at = match position {
            Position::Start => At::Edge(Edge::Start.into()),
            Position::End => At::Edge(Edge::End.into()),
            Position::Offset(offset) => At::Offset(offset.0),
            Position::BeforeEnd(count) => At::BeforeEnd(count),
            Position::EventTime(time) => At::EventTime(time.0),
            Position::AppendTime(time) => At::AppendTime(time.0),
            other => unreachable!("{other:?} has no form on the wire"),
        };
        v1::Position { at: Some(at), epoch: 0 }
    }
}

impl From<v1::Position> for Position {
    fn from(position: v1::Position) -> Position {
        match position.at {
            Some(At::Edge(edge)) if edge == i32::from(Edge::End) => Position::End,
            Some(At::Edge(_)) | None => Position::Start,
            Some(At::Offset(offset)) => Position::Offset(Offset(offset)),
            Some(At::BeforeEnd(count)) => Position::BeforeEnd(count),
            Some(At::EventTime(time)) => Position::EventTime(Timestamp(time)),
            Some(At::AppendTime(time)) => Position::AppendTime(Timestamp(time)),
        }
    }
}

impl From<Isolation> for v1::Isolation {
    fn from(isolation: Isolation) -> v1::Isolation {
        match isolation {
            Isolation::Committed => v1::Isolation::Committed,
            Isolation::Uncommitted => v1::Isolation::Uncommitted,
        }
    }
}

impl From<v1::Isolation> for Isolation {
    fn from(isolation: v1::Isolation) -> Isolation {
        match isolation {
            v1::Isolation::Committed => Isolation::Committed,
            v1::Isolation::Uncommitted => Isolation::Uncommitted,
        }
    }
}
