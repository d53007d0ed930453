//! AlterUserScramCredentials 0. A user who is new is no admin, so the first has to be made in another
//! way. One request may change both of a user's mechanisms.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;

use super::prelude::*;
use tidelog_coordinator::accounts::{Hash, Verifier};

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

    async fn answer(self, call: Call) -> AlterUserScramCredentialsResponse {
        let mut by_user = BTreeMap::<_, Vec<Change>>::new();
        self.deletions
            .into_iter()
            .for_each(|it| by_user.entry(it.name).or_default().push((it.mechanism, None)));
        self.upsertions.into_iter().for_each(|it| {
            by_user.entry(it.name.clone()).or_default().push((it.mechanism, Some(it)))
        });
        let results =
            call.answer_each(by_user.into_iter(), move |call, (user, changes)| async move {
                let Refusal { code, message } =
                    Refusal::in_outcome(&alter(&call.broker, &user, changes).await);
                AlterUserScramCredentialsResult::default()
                    .with_user(user)
                    .with_error_code(code)
                    .with_error_message(message)
            });
        AlterUserScramCredentialsResponse::default().with_results(results.await)
    }
}

async fn alter(broker: &Access, user: &str, changes: Vec<Change>) -> Result<(), Refusal> {
    broker.require_admin()?;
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
            return Err(Refusal::because(
                Code::DuplicateResource,
                "the request changes a credential twice",
            ));
        }
    }
    broker.set_verifiers(user, checked).await.map_err(unacceptable)
}
