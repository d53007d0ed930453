//! TLS, logins, rules, quotas and the audit log.

mod audit;
mod deny;
mod grpc;
mod hiding;
mod http;
mod logins;
pub mod matrix;
mod strangers;
mod streams;
mod tls;

use crate::cli::Shell;
use crate::harness::{Broker, Command, Http, assert_has, eventually};

const LISTENERS: [&str; 2] = ["kafka.listen=localhost:0", "http.listen=localhost:0"];

pub fn password_of(user: &str) -> String {
    format!("{user}'s secret")
}

/// A broker with the admin `root`, as whom its commands log in, and the user `ann`.
#[track_caller]
pub fn locked(settings: &[&str]) -> Broker {
    let mut broker = Broker::start_with(&[&LISTENERS, settings].concat());
    broker
        .sh("user create root --admin --password-stdin")
        .stdin(password_of("root") + "\n")
        .run()
        .success();
    broker.set_variable("TIDELOG_USER", "root");
    broker.set_variable("TIDELOG_PASSWORD", &password_of("root"));
    broker.sh("user create ann --password-stdin").stdin(password_of("ann")).run().success();
    broker
}

fn as_ann(broker: &Broker, line: &str) -> Command {
    broker.sh(line).env("TIDELOG_USER", "ann").env("TIDELOG_PASSWORD", password_of("ann"))
}

fn with_token(broker: &Broker, token: &str, line: &str) -> Command {
    broker.sh(line).env("TIDELOG_USER", "").env("TIDELOG_TOKEN", token)
}

fn http_as(broker: &Broker, user: &str) -> Http {
    Http::of(broker).with_password(user, &password_of(user))
}
