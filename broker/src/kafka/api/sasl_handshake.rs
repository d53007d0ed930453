//! SaslHandshake 1. Version 0 is listed, because librdkafka looks for it, and refused: it sends the
//! credentials outside of any request, which no client has done since Kafka 1.0.

use super::prelude::*;
use crate::kafka::sasl::MECHANISMS;

impl Api for SaslHandshakeRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;
    const FIELDS: &[Field] = &[TEXT];

    async fn answer(self, call: Call) -> SaslHandshakeResponse {
        let outcome = match call.version {
            0 => Err(call
                .login
                .fail(Code::UnsupportedVersion, "it sent SaslHandshake version 0; have it use 1")),
            _ => call.login.choose(&self.mechanism),
        };
        SaslHandshakeResponse::default()
            .with_error_code(Refusal::in_outcome(&outcome).code)
            .with_mechanisms(MECHANISMS.map(|(name, _)| text(name)).into())
    }
}
