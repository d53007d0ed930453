//! Logins, rules and credentials. Each check has a broker of its own, since it needs users.

use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialDeletion;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;

use super::*;
use crate::access::{locked, password_of};
use crate::kafka::access::{acl_of_bob, any_acl, credential};

const MATCH: i8 = 2;
const PREFIXED: i8 = 4;

/// With `bob`, who may read `t` and write to whatever begins with `u`.
fn lock(it: &mut Scene) {
    it.broker = locked(&[]);
    it.client = Client::of(&it.broker);
    it.client.log_in("root", &password_of("root")).unwrap();
    for line in [
        "user create bob --no-password",
        "acl grant bob read --topic t",
        "acl grant bob write --topic u*",
    ] {
        it.broker.ok(line);
    }
}

fn patterns(it: &Scene) -> Vec<String> {
    let rules = it.broker.json("acl list");
    rules.as_array().unwrap().iter().map(|it| it["pattern"].as_str().unwrap().to_owned()).collect()
}

pub fn sasl_handshake_lists_the_mechanisms(it: &mut Scene) {
    for (mechanism, expected) in
        [("PLAIN", Ok(())), ("GSSAPI", Err(Code::UnsupportedSaslMechanism))]
    {
        it.client = Client::of(&it.broker);
        let reply = it.ask(&SaslHandshakeRequest::default().with_mechanism(text(mechanism)));
        assert_eq!(outcome(reply.error_code), expected);
        assert_eq!(
            reply.mechanisms,
            ["SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"].map(text::<StrBytes>)
        );
    }
}

pub fn sasl_authenticate_checks_the_password(it: &mut Scene) {
    it.broker = locked(&[]);
    let failed = Err(Code::SaslAuthenticationFailed);
    for (message, expected) in [
        ("ann\0ann\0ann's secret", Ok(())),
        ("root\0ann\0ann's secret", failed),
        ("\0ann\0no", failed),
        ("ann", failed),
    ] {
        it.client = Client::of(&it.broker);
        it.client.ask(&SaslHandshakeRequest::default().with_mechanism(text("PLAIN")));
        assert_eq!(
            outcome(
                it.ask(&SaslAuthenticateRequest::default().with_auth_bytes(message.into()))
                    .error_code
            ),
            expected,
            "{message:?}"
        );
    }
}

pub fn create_acls_refuses_what_no_rule_can_say(it: &mut Scene) {
    lock(it);
    let creations = vec![
        acl_of_bob().with_resource_pattern_type(PREFIXED),
        acl_of_bob().with_permission_type(2),
        acl_of_bob().with_host(text("10.0.0.1")),
        acl_of_bob().with_resource_name(text("a*")),
        acl_of_bob().with_principal(text("User:*")),
        acl_of_bob().with_principal(text("User:nobody")),
    ];
    let results = it.ask(&CreateAclsRequest::default().with_creations(creations)).results;
    let refused = Err(Code::InvalidRequest);
    assert_outcomes(
        results.iter().map(|it| it.error_code),
        &[Ok(()), Ok(()), refused, refused, Ok(()), Ok(())],
    );
    assert_eq!(patterns(it), ["t", "t", "t", "t*", "u*", "t"]);

    // Alone, the ALLOW would open what the DENY was meant to keep closed.
    let denial = acl_of_bob().with_permission_type(2).with_host(text("10.0.0.1"));
    let creations = vec![acl_of_bob().with_resource_name(text("*")), denial];
    let results = it.ask(&CreateAclsRequest::default().with_creations(creations)).results;
    assert_outcomes(results.iter().map(|it| it.error_code), &[refused, refused]);
    assert!(!patterns(it).contains(&"*".to_owned()));
}

pub fn describe_acls_filters(it: &mut Scene) {
    lock(it);
    assert_eq!(it.ask(&any_acl()).resources.len(), 2);
    assert!(it.ask(&any_acl().with_principal_filter(Some(text("User:ann")))).resources.is_empty());
    let found = only(
        it.ask(
            &any_acl().with_pattern_type_filter(MATCH).with_resource_name_filter(Some(text("us"))),
        )
        .resources,
    );
    assert_eq!(
        (&*found.resource_name, found.pattern_type, only(&found.acls).operation),
        ("u", PREFIXED, 4)
    );
}

pub fn delete_acls_removes_what_matches(it: &mut Scene) {
    lock(it);
    let filter = DeleteAclsFilter::default()
        .with_resource_type_filter(TOPIC)
        .with_resource_name_filter(Some(text("t")));
    let filter = filter
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(1)
        .with_permission_type(1);
    let results = it
        .ask(&DeleteAclsRequest::default().with_filters(vec![filter.clone(), filter]))
        .filter_results;
    assert_eq!(Vec::from_iter(results.iter().map(|it| it.matching_acls.len())), [1, 0]);
    assert_eq!(patterns(it), ["u*"]);
}

pub fn describe_credentials_lists_the_mechanisms(it: &mut Scene) {
    lock(it);
    let users = ["ann", "bob"].map(|name| UserName::default().with_name(text(name)));
    let results = it
        .ask(&DescribeUserScramCredentialsRequest::default().with_users(Some(users.into())))
        .results;
    assert_outcomes(results.iter().map(|it| it.error_code), &[Ok(()), Err(Code::ResourceNotFound)]);
    assert_eq!(
        Vec::from_iter(results[0].credential_infos.iter().map(|it| (it.mechanism, it.iterations))),
        [(1, 16384), (2, 16384)]
    );
}

pub fn alter_credentials_makes_and_removes_a_user(it: &mut Scene) {
    let request = AlterUserScramCredentialsRequest::default()
        .with_upsertions(vec![credential("new"), credential("weak").with_iterations(1)]);
    assert_says(&it.ask(&request).results[0].error_message, "the first user must be an admin");
    lock(it);
    assert_outcomes(
        it.ask(&request).results.iter().map(|it| it.error_code),
        &[Ok(()), Err(Code::UnacceptableCredential)],
    );
    assert!(it.broker.ok("user list").contains("new"));
    let deletion = ScramCredentialDeletion::default().with_name(text("new")).with_mechanism(1);
    assert_eq!(
        only(
            it.ask(&AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]))
                .results
        )
        .error_code,
        0
    );
    assert!(!it.broker.ok("user list").contains("new"));
}

pub fn describe_quotas_lists_the_users_that_have_any(it: &mut Scene) {
    lock(it);
    it.broker.ok("user alter bob --fetch-rate 1KiB");
    for (kind, name, count) in
        [("user", None, 1), ("user", Some("bob"), 1), ("user", Some("ann"), 0), ("ip", None, 0)]
    {
        let wanted = ComponentData::default()
            .with_entity_type(text(kind))
            .with_match_type(if name.is_some() { 0 } else { 2 })
            .with_match(name.map(text));
        let found = it
            .ask(&DescribeClientQuotasRequest::default().with_components(vec![wanted]))
            .entries
            .unwrap();
        let values = found.iter().flat_map(|it| &it.values).map(|it| (&*it.key, it.value));
        assert_eq!(Vec::from_iter(values), [("consumer_byte_rate", 1024.0)][..count]);
    }
}
