//! Keeps web pages away from the broker.
//!
//! A page can make a browser send a request anywhere, so a request with a foreign `Origin` is refused.
//! A page can also have its own name resolve to this machine (DNS rebinding), so a broker without users
//! also refuses a foreign `Host`. That check applies to every listening address, since a container that
//! listens everywhere may be published on its host's loopback.

use std::net::IpAddr;

use http::HeaderMap;
use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use tidelog_config::Settings;
use tidelog_protocol::{ErrorKind, Resource, Result};

pub fn check(headers: &HeaderMap, settings: &Settings, is_open: bool) -> Result<()> {
    let text = |name| {
        headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase())
    };
    let (host, origin) = (text(HOST), text(ORIGIN));
    let name_in = |authority: &str| Some(authority.parse::<Authority>().ok()?.host().to_owned());
    let is_listed = |name: &str| settings.http.hosts.iter().flatten().any(|it| it == name);
    let refuse =
        |why: String| Err(ErrorKind::PermissionDenied { on: Resource::Broker }.because(why));

    if let Some(host) = host.as_ref().filter(|_| is_open)
        && !name_in(host).is_some_and(|name| needs_no_lookup(&name) || is_listed(&name))
    {
        return refuse(format!(
            "a broker without users answers only as localhost or an address, not as {host:?}; make a user, or add the name to http.hosts"
        ));
    }
    let Some(origin) = origin else { return Ok(()) };
    let page = origin.strip_prefix("http://").or(origin.strip_prefix("https://"));
    if page.is_some_and(|page| {
        Some(page) == host.as_deref() || name_in(page).is_some_and(|it| is_listed(&it))
    }) {
        return Ok(());
    }
    refuse(format!(
        "a page from {origin:?} may not call this broker; if that is its own name, add it to http.hosts"
    ))
}

fn needs_no_lookup(name: &str) -> bool {
    name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_brokers_own_names_and_pages_get_in() {
        let mut settings = Settings::default();
        settings.set("http.hosts", "Proxy.example").unwrap();
        settings.set("http.listen", "0.0.0.0:7480").unwrap();
        for (host, origin, when_open, with_users) in [
            ("127.0.0.1:7480", None, true, true),
            ("[::1]:1", None, true, true),
            ("192.0.2.1:7480", None, true, true),
            ("LOCALHOST:9", Some("http://localhost:9"), true, true),
            ("proxy.example", Some("https://proxy.example"), true, true),
            ("127.0.0.1:7480", Some("https://proxy.example:8443"), true, true),
            ("other.example:7480", None, false, true),
            ("other.example:7480", Some("http://other.example:7480"), false, true),
            ("localhost.other.example", None, false, true),
            ("127.0.0.1.other.example", None, false, true),
            ("localhost:7480", Some("http://localhost:3000"), false, false),
            ("localhost:7480", Some("null"), false, false),
            ("localhost:7480", Some("https://proxy.example.other.example"), false, false),
        ] {
            let pairs = [(HOST, Some(host)), (ORIGIN, origin)].into_iter();
            let headers =
                pairs.filter_map(|(name, value)| Some((name, value?.parse().unwrap()))).collect();
            let outcomes = [true, false].map(|is_open| check(&headers, &settings, is_open).is_ok());
            assert_eq!(outcomes, [when_open, with_users], "{host} {origin:?}");
        }
    }
}
