//! Bodies that are refused for their size or their type.

use super::*;

const ENVELOPE: &str = r#"{"records":[{"value":"a"},{"value":"b"}]}"#;

/// The test's client writes its whole request before it reads, and panics at a broken pipe.
#[test]
fn a_client_that_is_still_sending_gets_its_refusal() {
    let (broker, http) = start(1, &[]);
    let body = "x".repeat((16 << 20) + 1);
    assert_has(http.post(RECORDS, &body).failure(413), "limits.batch_bytes");
    assert_has(http.post("/v1/topics", &body).failure(413), "too large");
    assert_has(http.post("/v1/nowhere", &body).failure(404), "nothing at this path");
    assert_has(http.send("DELETE", "/v1/topics/t", &body).failure(400), "takes no body");
    assert_eq!(broker.ok("consume t -e"), "");

    http.post("/v1/users", json!({ "name": "ann", "password": "a long password", "admin": true }))
        .json();
    http.post(RECORDS, &body).failure(401);
}

#[test]
fn a_batch_of_another_type_is_never_stored_as_one_value() {
    let (broker, _) = start(1, &[]);
    let post = |kind, body| Http::of(&broker).with("content-type", kind).post(RECORDS, body);
    for kind in [
        "application/vnd.kafka.json.v2+json",
        "application/vnd.kafka.binary.v2+json",
        "Application/Vnd.Kafka.Avro.v1+json; charset=utf-8",
        "application/cloudevents-batch+json",
        "application/json-seq",
        "multipart/form-data; boundary=x",
        "application/x-www-form-urlencoded",
    ] {
        assert_has(post(kind, ENVELOPE).failure(415), "as application/json");
    }
    assert_eq!(broker.ok("consume t -e"), "");

    post("application/x-jsonlines", "{\"value\": 1}\n{\"value\": 2}").json();
    post("application/x-www-form-urlencoded", r#"{"records": 3}"#).json();
    post("application/octet-stream", ENVELOPE).json();
    assert_eq!(broker.ok("consume t -e"), format!("1\n2\n{{\"records\": 3}}\n{ENVELOPE}\n"));
}
