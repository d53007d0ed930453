//! Logins out of turn, and what losing one does to a connection. Real clients log in in `tests/interop`.

use super::*;
use crate::access::{locked, password_of};

fn as_ann(broker: &Broker) -> Client {
    let mut client = Client::of(broker);
    client.log_in("ann", &password_of("ann")).unwrap();
    client
}

fn say(client: &mut Client, message: &str) -> SaslAuthenticateResponse {
    client.ask(&SaslAuthenticateRequest::default().with_auth_bytes(message.to_owned().into()))
}

#[test]
fn a_login_that_fails_or_comes_out_of_turn_is_told_why_and_closed() {
    let broker = locked(&[]);
    type Attempt = fn(&mut Client) -> Result<(), Code>;
    let attempts: [(Attempt, Code); 4] = [
        (|it| it.log_in("ann", "wrong"), Code::SaslAuthenticationFailed),
        (|it| it.log_in("nobody", "wrong"), Code::SaslAuthenticationFailed),
        (|it| outcome(say(it, "\0ann\0ann's secret").error_code), Code::IllegalSaslState),
        (
            |it| it.log_in("ann", "ann's secret").and_then(|()| it.log_in("root", "root's secret")),
            Code::IllegalSaslState,
        ),
    ];
    for (attempt, code) in attempts {
        let mut client = Client::of(&broker);
        assert_eq!(attempt(&mut client), Err(code));
        client.assert_closed();
    }
    assert!(!broker.log().contains("secret"));
}

#[test]
fn a_bare_login_that_is_wrong_or_too_large_is_closed() {
    let broker = locked(&["auth.login_timeout=1h"]);
    let wrong = ["", "\0a\0b", "\0ann\0wrong"].map(|it| client::with_length(it.as_bytes()));
    for bytes in wrong.into_iter().chain([(1_u32 << 20).to_be_bytes().to_vec()]) {
        let mut client = Client::of(&broker);
        let handshake = SaslHandshakeRequest::default().with_mechanism(text("PLAIN"));
        assert_eq!(outcome(client.ask_in(0, &handshake).error_code), Ok(()));
        client.write(&bytes);
        client.assert_closed();
    }
}

#[test]
fn a_challenge_does_not_tell_who_exists_and_is_no_login() {
    let broker = locked(&[]);
    let challenge = |user: &str| {
        let mut client = Client::of(&broker);
        client.ask(&SaslHandshakeRequest::default().with_mechanism(text("SCRAM-SHA-512")));
        let challenge =
            String::from_utf8(say(&mut client, &format!("n,,n={user},r=abc")).auth_bytes.into())
                .unwrap();
        client.send(&metadata(&[]));
        client.assert_closed();
        challenge.split_once(",s=").unwrap().1.to_owned()
    };
    let [real, made_up] = ["ann", "nobody"].map(challenge);
    assert_eq!([challenge("ann"), challenge("nobody")], [real.clone(), made_up.clone()]);
    assert_eq!(
        (real.len(), real.split_once(",i=").unwrap().1),
        (made_up.len(), made_up.split_once(",i=").unwrap().1)
    );
}

#[test]
fn a_stranger_cannot_begin_a_large_request() {
    let broker = locked(&["auth.login_timeout=1h"]);
    let mut client = Client::of(&broker);
    client.write(&(1_u32 << 20).to_be_bytes());
    client.assert_closed();
}

#[test]
fn a_fetch_that_waits_ends_with_the_right_and_the_connection_with_the_password() {
    let broker = locked(&[]);
    broker.ok("topic create t");
    broker.ok("acl grant ann read --topic t");
    broker.ok("acl grant ann write --topic t");
    let mut client = as_ann(&broker);
    let topic = Topic { name: text("t"), id: client.describe("t").unwrap().topic_id };
    let pending = client.send(&topic.fetch([(0, 0)]).with_max_wait_ms(FOR_EVER_MS));
    broker.ok("acl revoke ann read --topic t");
    assert_eq!(
        outcome(fetched(client.receive(pending)).error_code),
        Err(Code::TopicAuthorizationFailed)
    );
    assert_eq!(client.produce(&topic, batch(&["a"])), Ok(0));

    broker.sh("user passwd ann --password-stdin").stdin("another").run().success();
    client.send(&topic.produce(0, batch(&["b"])));
    client.assert_closed();
    assert_eq!(broker.ok("consume t -e"), "a\n");
}

#[test]
fn a_client_that_is_over_its_quota_is_told_for_how_long_and_gets_nothing() {
    let broker = locked(&[]);
    broker.ok("topic create t");
    broker.ok("acl grant ann admin --topic t");
    broker.ok("user alter ann --produce-rate 1 --fetch-rate 1");
    let mut client = as_ann(&broker);
    let topic = Topic { name: text("t"), id: client.describe("t").unwrap().topic_id };
    assert!(
        client.ask(&topic.produce(0, batch(&[&"a".repeat(10_000)]))).throttle_time_ms > 9_000_000
    );
    assert_eq!(offsets_in(&client.fetch(&topic, 0)), [0]);
    let second = client.ask(&topic.fetch([(0, 0)]));
    assert!(second.throttle_time_ms > 9_000_000 && offsets_in(&fetched(second)).is_empty());

    let pending = client.send(&topic.produce(0, batch(&["b"])));
    assert_eq!(broker.ok("consume t -e -f %o"), "0");
    broker.ok("user alter ann --produce-rate none");
    assert_eq!(produced(client.receive(pending)).base_offset, 1);
}
