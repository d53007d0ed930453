//! Tidelog's typed settings and units.
//!
//! [`Settings`] belong to a broker and are fixed while it runs. [`TopicSettings`] belong to a
//! topic, carry Kafka's names, and can change at any time. Each is declared by one table, from
//! which its parsing, printing and checking follow.

mod encoding;
mod env;
mod error;
mod file;
mod keys;
mod kind;
#[doc(hidden)]
pub mod position;
mod settings;
mod table;
#[doc(hidden)]
pub mod time;
mod topic;
pub mod units;

#[doc(hidden)]
pub use encoding::{password_in, text_in};
pub use error::{SettingError, nearest};
pub use keys::Setting;
pub use settings::*;
pub use topic::{INERT, TopicSettings};
