//! Positions on the command line.

use tidelog_client::{Position, Timestamp};
pub use tidelog_config::position::{Destination, Place, Range};

/// Which of a record's two times a position means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Clock {
    /// When the event happened, as its producer said
    Event,
    /// When the broker stored the record
    Append,
}

impl Clock {
    pub fn position(self) -> fn(Timestamp) -> Position {
        match self {
            Clock::Event => Position::EventTime,
            Clock::Append => Position::AppendTime,
        }
    }
}
