//! The text by which a worker names one delivery of a record.

use std::fmt;
use std::str::FromStr;

use tidelog_protocol::{Error, ErrorKind, Offset};

use super::RecordId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// The queue's number.
    pub queue: u64,
    pub record: RecordId,
    pub lease: u64,
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Receipt { queue, record: RecordId { partition, offset }, lease } = self;
        write!(f, "{queue}-{partition}-{offset}-{lease}")
    }
}

impl FromStr for Receipt {
    type Err = Error;

    fn from_str(text: &str) -> Result<Receipt, Error> {
        let mut numbers = text.split('-').map(|part| part.parse::<u64>().ok());
        let mut read = || {
            let (queue, partition) = (numbers.next()??, numbers.next()??.try_into().ok()?);
            let record = RecordId { partition, offset: Offset(numbers.next()??) };
            let lease = numbers.next()??;
            numbers.next().is_none().then_some(Receipt { queue, record, lease })
        };
        read().ok_or_else(|| {
            ErrorKind::InvalidArgument
                .because("a receipt is not understood; pass it back just as it came with its job")
        })
    }
}
