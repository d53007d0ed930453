//! SaslAuthenticate 0 to 2. A login has no set lifetime: it ends when its password or user does.

use super::prelude::*;

impl Api for SaslAuthenticateRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;
    const FIELDS: &[Field] = fields! { auth_bytes: BYTES };
    const MAY_BLOCK: bool = false;

    async fn answer(self, call: &Call) -> SaslAuthenticateResponse {
        let outcome = call.login.step(&self.auth_bytes).await;
        with_outcome!(SaslAuthenticateResponse, &outcome)
            .with_auth_bytes(outcome.unwrap_or_default().into())
    }
}
