//! TLS on the three listeners. Other people's Kafka clients use it in `tests/interop`.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};
use rustix::process::Signal;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::TempDir;

use super::*;
use crate::harness::{DEADLINE, tidelog};

/// ApiVersions 0.
const KAFKA_REQUEST: &[u8] = b"\0\0\0\x0a\0\x12\0\0\0\0\0\x07\xff\xff";

struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    fn new() -> Authority {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let this = Authority { issuer, folder: TempDir::new().unwrap() };
        fs::write(this.path("ca.pem"), this.issuer.pem()).unwrap();
        this
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes `NAME.pem` and `NAME.key`, for these hosts and for the user of that name.
    fn issue(&self, name: &str, hosts: &[&str]) -> [PathBuf; 2] {
        self.issue_with(name, hosts, |_| {})
    }

    fn issue_with(
        &self,
        name: &str,
        hosts: &[&str],
        change: impl Fn(&mut CertificateParams),
    ) -> [PathBuf; 2] {
        let mut params =
            CertificateParams::new(Vec::from_iter(hosts.iter().map(|it| it.to_string()))).unwrap();
        change(&mut params);
        params.distinguished_name.push(DnType::CommonName, name);
        let (key, paths) = (
            KeyPair::generate().unwrap(),
            ["pem", "key"].map(|it| self.path(&format!("{name}.{it}"))),
        );
        fs::write(&paths[0], params.signed_by(&key, &self.issuer).unwrap().pem()).unwrap();
        fs::write(&paths[1], key.serialize_pem()).unwrap();
        paths
    }

    fn issue_for(&self, broker: &Broker) -> [PathBuf; 2] {
        self.issue("broker", &["localhost", &broker.address().ip().to_string()])
    }

    /// Restarts the broker with TLS, and has its commands trust it.
    fn secure(&self, broker: &mut Broker, settings: &[&str]) {
        let ([cert, key], ca) = (self.issue_for(broker), self.path("ca.pem"));
        let files = [("cert", cert), ("key", key), ("client_ca", ca.clone())]
            .map(|(name, it)| format!("tls.{name}_file={}", it.display()));
        broker.restart_with(&[&files.each_ref().map(String::as_str), settings].concat());
        broker.set_variable("TIDELOG_TLS_CA", ca.to_str().unwrap());
    }

    /// The first 12 bytes of the answer to `request`.
    fn exchange(&self, address: Option<SocketAddr>, request: &[u8]) -> io::Result<[u8; 12]> {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        #[allow(deprecated, reason = "it takes the provider that the broker is built with")]
        let config =
            Arc::new(ClientConfig::builder().with_root_certificates(roots).with_no_client_auth());
        let socket = TcpStream::connect(address.unwrap())?;
        socket.set_read_timeout(Some(DEADLINE))?;
        let mut stream = StreamOwned::new(
            ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap(),
            socket,
        );
        let mut answer = [0; 12];
        stream.write_all(request).and_then(|()| stream.read_exact(&mut answer)).map(|()| answer)
    }

    /// Whether gRPC, Kafka and HTTP each answer a client that trusts it, and has no certificate.
    fn reaches(&self, broker: &Broker) -> [bool; 3] {
        [
            broker.sh("health").env("TIDELOG_TLS_CA", self.path("ca.pem")).run().status.success(),
            self.exchange(broker.kafka_address(), KAFKA_REQUEST)
                .is_ok_and(|it| it[4..8] == [0, 0, 0, 7]),
            self.exchange(broker.http_address(), b"GET /healthz HTTP/1.0\r\n\r\n")
                .is_ok_and(|it| it.ends_with(b"200")),
        ]
    }
}

#[test]
fn every_listener_uses_it_unless_it_is_told_not_to() {
    let (authority, mut broker) = (Authority::new(), locked(&[]));
    authority.secure(&mut broker, &[]);
    assert_eq!(authority.reaches(&broker), [true; 3]);
    assert_eq!(Authority::new().reaches(&broker), [false; 3]);
    broker.ok("topic create t");
    let input = format!("{}\n", "x".repeat(999)).repeat(5000);
    broker.sh("produce t").stdin(&input).run().success();
    assert!(broker.ok("consume t -e") == input);

    assert_eq!(Http::of(&broker).get("/healthz").status, 400);
    assert_has(
        tidelog(&["health", "-b", &broker.address().to_string()]).run().failure(1),
        "whether it uses TLS",
    );
    assert_has(
        broker.sh("health").env("TIDELOG_TLS_CA", authority.path("missing.pem")).run().failure(1),
        "cannot read --tls-ca",
    );
    broker.restart_with(&["http.tls=false"]);
    assert_eq!(
        (authority.reaches(&broker), Http::of(&broker).get("/healthz").status),
        ([true, true, false], 200)
    );
}

#[test]
fn new_files_take_over_without_a_restart_and_bad_ones_do_not() {
    let (old, new, mut broker) = (Authority::new(), Authority::new(), locked(&[]));
    old.secure(&mut broker, &[]);
    broker.ok("topic create t");
    let mut producer = broker.sh("produce t").spawn();
    producer.write("before\n");
    eventually("it is stored", || broker.ok("consume t -e") == "before\n");

    let [cert, key] = new.issue_for(&broker);
    fs::copy(cert, old.path("broker.pem")).unwrap();
    eventually("it has noticed", || {
        broker.log().contains("it is not the key of the first certificate")
    });
    assert_eq!(old.reaches(&broker), [true; 3]);
    fs::write(
        old.path("broker.key"),
        format!("\u{feff}{}", fs::read_to_string(key).unwrap().replace('\n', "\r\n")),
    )
    .unwrap();
    eventually("the new ones serve", || new.reaches(&broker) == [true; 3]);
    assert_eq!(old.reaches(&broker), [false; 3]);
    producer.write("after\n");
    assert_has(producer.wait().stderr, "stored 2 records");
}

#[test]
fn a_certificate_that_is_not_valid_now_does_not_replace_a_good_one() {
    let (authority, mut broker) = (Authority::new(), locked(&[]));
    authority.secure(&mut broker, &[]);
    let ip = broker.address().ip().to_string();
    let issue = |from, until| {
        authority.issue_with("broker", &["localhost", &ip], |it| {
            (it.not_before, it.not_after) = (date_time_ymd(from, 1, 1), date_time_ymd(until, 1, 1));
        })
    };
    for (from, until, words) in [(2000, 2001, "it expired on"), (3000, 3001, "not valid until")] {
        issue(from, until);
        eventually("the log says why", || broker.log().contains(words));
        assert_has(broker.ok("status"), words);
        assert_eq!(authority.reaches(&broker), [true; 3]);
        let told_to_a_user = as_ann(&broker, "status").run().success();
        assert!(told_to_a_user.contains("TLS files") && !told_to_a_user.contains("broker.pem"));
    }
    authority.issue_for(&broker);
    eventually("all is well", || broker.json("status")["certificate_error"].is_null());

    // A broker that has no better one starts with it, and says so.
    issue(2000, 2002);
    broker.restart();
    eventually("the log says why", || broker.log().contains("00:00:00 2002"));
    broker.fails("status", 1, "its certificate has to be renewed");
}

#[test]
fn a_client_is_told_that_an_authoritys_certificate_cannot_serve() {
    let (authority, mut broker) = (Authority::new(), locked(&[]));
    authority.secure(&mut broker, &[]);
    authority.issue_with("broker", &[], |it| it.is_ca = IsCa::Ca(BasicConstraints::Unconstrained));
    broker.restart();
    broker.fails("status", 1, "basicConstraints=CA:FALSE");
}

#[test]
fn sighup_reloads_the_certificates_and_stops_nothing() {
    let (old, new, mut broker) = (Authority::new(), Authority::new(), locked(&[]));
    broker.process().signal(Signal::HUP);
    eventually("it is noticed without TLS too", || broker.log().contains("SIGHUP"));
    broker.ok("status");
    old.secure(&mut broker, &[]);
    for (from, to) in new.issue_for(&broker).iter().zip(["broker.pem", "broker.key"]) {
        fs::copy(from, old.path(to)).unwrap();
    }
    broker.process().signal(Signal::HUP);
    eventually("the new ones serve", || new.reaches(&broker) == [true; 3]);
    broker.terminate();
}

#[test]
fn a_client_certificate_logs_in_the_user_that_it_names() {
    let (authority, other, mut broker) = (Authority::new(), Authority::new(), locked(&[]));
    authority.secure(&mut broker, &["tls.require_client_cert=true"]);
    assert_eq!(authority.reaches(&broker), [false; 3]);
    let users = |[cert, key]: [PathBuf; 2], user: &str| {
        broker
            .sh("user list --json")
            .env("TIDELOG_USER", user)
            .env("TIDELOG_TLS_CERT", cert)
            .env("TIDELOG_TLS_KEY", key)
            .run()
    };
    let count = |output: crate::harness::Output| output.json().as_array().unwrap().len();
    assert_eq!(count(users(authority.issue("ann", &[]), "")), 1);
    assert_eq!(count(users(authority.issue("ann", &[]), "root")), 2);
    assert_has(users(authority.issue("nobody", &[]), "").failure(1), "needs a login");
    assert_has(users(other.issue("root", &[]), "").failure(1), "cannot reach");
}

#[test]
fn files_that_cannot_be_used_stop_the_start() {
    let authority = Authority::new();
    let ([cert, key], [_, other_key]) = (authority.issue("a", &[]), authority.issue("b", &[]));
    for (cert, key, words) in [
        (&cert, &other_key, "it is not the key of"),
        (&key, &key, "no whole certificate"),
        (&cert, &cert, "no unencrypted private key"),
        (&cert, &authority.path("missing"), "No such file"),
    ] {
        for verb in [&["config", "check"][..], &["serve", "--grpc=localhost:0"]] {
            let command =
                tidelog(verb).env("TIDELOG_TLS_CERT_FILE", cert).env("TIDELOG_TLS_KEY_FILE", key);
            assert_has(command.current_dir(authority.folder.path()).run().failure(1), words);
        }
    }
}
