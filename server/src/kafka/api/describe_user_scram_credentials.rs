//! DescribeUserScramCredentials 0.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use tidelog_coordinator::accounts::Verifier;

use super::prelude::*;

impl Api for DescribeUserScramCredentialsRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;
    const FIELDS: &[Field] = fields! { users: [name: STRING] };

    async fn answer(self, call: &Call) -> DescribeUserScramCredentialsResponse {
        let described = describe(&call.access, self);
        with_outcome!(DescribeUserScramCredentialsResponse, &described)
            .with_results(described.unwrap_or_default())
    }
}

fn describe(
    access: &Access,
    request: DescribeUserScramCredentialsRequest,
) -> Result<Vec<DescribeUserScramCredentialsResult>, Refusal> {
    access.require_admin()?;
    let users = access.users()?.into_iter().filter(|it| !it.verifiers.is_empty());
    let all: BTreeMap<_, _> = users.map(|it| (text(it.name), it.verifiers)).collect();
    let mut names: Vec<_> = request.users.into_iter().flatten().map(|it| it.name).collect();
    if names.is_empty() {
        names.extend(all.keys().cloned());
    }
    let info = |it: &Verifier| {
        CredentialInfo::default()
            .with_mechanism(it.hash() as i8)
            .with_iterations(it.iterations as i32)
    };
    let results = once_each(names, Clone::clone).map(|(name, is_unique)| {
        let found = match (is_unique, all.get(&name)) {
            (Err(twice), _) => Err(twice.recode(Code::InvalidRequest, Code::DuplicateResource)),
            (_, None) => refuse(Code::ResourceNotFound, "the user has no password"),
            (_, Some(verifiers)) => Ok(verifiers),
        };
        with_outcome!(DescribeUserScramCredentialsResult, &found)
            .with_user(name)
            .with_credential_infos(found.into_iter().flatten().map(info).collect())
    });
    Ok(results.collect())
}
