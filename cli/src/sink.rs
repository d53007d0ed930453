//! What the commands that send records have in common.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tidelog_client::{Acks, Delivery, NewRecord, Producer, Result, Tally, Transaction};

/// Parses the value of `--acks`.
pub fn acks() -> impl TypedValueParser<Value = Acks> {
    PossibleValuesParser::new(["0", "1", "all"])
        .map(|acks| if acks == "0" { Acks::None } else { Acks::All })
}

/// A producer or a transaction. Code that is generic over this costs no dispatch for each record.
pub trait Sink {
    fn send(&self, record: NewRecord<'_>) -> impl Future<Output = Result<Delivery>> + Send;
    async fn flush(&self) -> Result<()>;
    fn tally(&self) -> Tally;
}

macro_rules! sink {
    ($kind:ty) => {
        impl Sink for $kind {
            fn send(&self, record: NewRecord<'_>) -> impl Future<Output = Result<Delivery>> + Send {
                self.send(record)
            }

            async fn flush(&self) -> Result<()> {
                self.flush().await
            }

            fn tally(&self) -> Tally {
                self.tally()
            }
        }
    };
}

sink!(Producer);
sink!(Transaction<'_>);
