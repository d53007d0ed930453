//! AlterUserScramCredentials 0. A user whom this creates is not an admin, so it cannot create the first
//! user. One request may change both of a user's mechanisms.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use tidelog_coordinator::accounts::{Hash, Verifier};

use super::prelude::*;

/// A mechanism, with its new credential unless it is to be deleted.
type Change = (i8, Option<ScramCredentialUpsertion>);

impl Api for AlterUserScramCredentialsRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;
    const FIELDS: &[Field] = fields! {
        deletions: [name: STRING, mechanism: INT8],
        upsertions: [
            name: STRING, mechanism: INT8, iterations: INT32, salt: BYTES, salted_password: BYTES
        ]
    };

    async fn answer(self, call: &Call) -> AlterUserScramCredentialsResponse {
        let mut by_user = BTreeMap::<_, Vec<Change>>::new();
        for deletion in self.deletions {
            by_user.entry(deletion.name).or_default().push((deletion.mechanism, None));
        }
        for new in self.upsertions {
            by_user.entry(new.name.clone()).or_default().push((new.mechanism, Some(new)));
        }
        let mut results = Vec::new();
        for (user, changes) in by_user {
            let outcome = alter(&call.access, &user, changes).await;
            results.push(with_outcome!(AlterUserScramCredentialsResult, &outcome).with_user(user));
        }
        AlterUserScramCredentialsResponse::default().with_results(results)
    }
}

async fn alter(access: &Access, user: &str, changes: Vec<Change>) -> Result<(), Refusal> {
    access.require_admin()?;
    let unacceptable =
        |error| Refusal::from(error).recode(Code::InvalidRequest, Code::UnacceptableCredential);
    let mut checked = BTreeMap::new();
    for (mechanism, new) in changes {
        let hash = Hash::try_from(i32::from(mechanism))
            .map_err(|_| Refusal::of(Code::UnsupportedSaslMechanism))?;
        let verifier = new.map(|it| {
            Verifier::of_salted(hash, &it.salt, it.iterations as u32, &it.salted_password)
        });
        if checked.insert(hash, verifier.transpose().map_err(unacceptable)?).is_some() {
            return refuse(Code::DuplicateResource, "the request changes a credential twice");
        }
    }
    access.set_verifiers(user, checked).await.map_err(unacceptable)
}
