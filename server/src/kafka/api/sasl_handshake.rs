//! SaslHandshake 0 and 1. A client that uses version 0 then sends its credentials as bare frames,
//! and not as requests.

use super::prelude::*;
use crate::kafka::sasl::{Framing, MECHANISMS};

impl Api for SaslHandshakeRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;
    const FIELDS: &[Field] = fields! { mechanism: STRING };
    const MAY_BLOCK: bool = false;

    async fn answer(self, call: &Call) -> SaslHandshakeResponse {
        let framing = if call.version == 0 { Framing::Bare } else { Framing::Requests };
        let outcome = call.login.choose(&self.mechanism, framing);
        SaslHandshakeResponse::default()
            .with_error_code(code_of(&outcome))
            .with_mechanisms(MECHANISMS.map(|(name, _)| text(name)).into())
    }
}
