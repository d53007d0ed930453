//! The kinds of value that a setting can take: how each is read, checked and printed.

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use crate::units;

pub(crate) const MILLISECOND: Duration = Duration::from_millis(1);
pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const DAY: Duration = Duration::from_secs(86_400);
/// The longest duration and the largest size: in effect unlimited, but too small to overflow.
pub(crate) const CENTURY: Duration = Duration::from_secs(36_500 * 86_400);
pub(crate) const EXBIBYTE: u64 = 1 << 60;

/// A way to write values of type `T`. Both printed forms parse back to the same value.
pub(crate) trait Kind<T> {
    /// The error completes the sentence "KEY cannot be VALUE: ...".
    fn parse(&self, text: &str) -> Result<T, String>;

    /// The value as a person would write it.
    fn print(&self, value: &T) -> String;

    /// The value as Kafka would write it: no units, and -1 for none.
    fn print_for_kafka(&self, value: &T) -> String {
        self.print(value)
    }
}

fn within<T: PartialOrd>(
    kind: &impl Kind<T>,
    range: &RangeInclusive<T>,
    value: T,
) -> Result<T, String> {
    if range.contains(&value) {
        return Ok(value);
    }
    Err(format!("it must be from {} to {}", kind.print(range.start()), kind.print(range.end())))
}

/// A number of bytes.
pub(crate) struct Size(pub RangeInclusive<u64>);

impl Kind<u64> for Size {
    fn parse(&self, text: &str) -> Result<u64, String> {
        within(self, &self.0, units::parse_size(text).map_err(|error| error.to_string())?)
    }

    fn print(&self, bytes: &u64) -> String {
        units::format_size(*bytes)
    }

    fn print_for_kafka(&self, bytes: &u64) -> String {
        bytes.to_string()
    }
}

/// A duration, which needs a unit.
pub(crate) struct Time(pub RangeInclusive<Duration>);

impl Kind<Duration> for Time {
    fn parse(&self, text: &str) -> Result<Duration, String> {
        within(self, &self.0, units::parse_duration(text).map_err(|error| error.to_string())?)
    }

    fn print(&self, duration: &Duration) -> String {
        units::format_duration(*duration)
    }
}

/// A duration, in which a bare number is milliseconds. Kafka's users write very large numbers for
/// "never", so a bare number past a century counts as a century.
pub(crate) struct Millis(pub RangeInclusive<Duration>);

impl Kind<Duration> for Millis {
    fn parse(&self, text: &str) -> Result<Duration, String> {
        let duration = units::parse_millis(text).map_err(|error| error.to_string())?;
        let is_bare = text.parse::<i64>().is_ok();
        within(self, &self.0, if is_bare { duration.min(CENTURY) } else { duration })
    }

    fn print(&self, duration: &Duration) -> String {
        units::format_duration(*duration)
    }

    fn print_for_kafka(&self, duration: &Duration) -> String {
        duration.as_millis().to_string()
    }
}

/// A count or a ratio.
pub(crate) struct Number<T>(pub RangeInclusive<T>);

impl<T: FromStr + Display + PartialOrd> Kind<T> for Number<T> {
    fn parse(&self, text: &str) -> Result<T, String> {
        let number = text.replace('_', "").parse().ok().filter(|number| self.0.contains(number));
        let whole = if "0.5".parse::<T>().is_ok() { "" } else { "whole " };
        let (least, most) = (self.0.start(), self.0.end());
        number.ok_or_else(|| format!("expected a {whole}number from {least} to {most}"))
    }

    fn print(&self, number: &T) -> String {
        number.to_string()
    }
}

/// A limit that can be lifted.
pub(crate) struct OrNone<K>(pub K);

impl<T, K: Kind<T>> Kind<Option<T>> for OrNone<K> {
    fn parse(&self, text: &str) -> Result<Option<T>, String> {
        // Kafka writes "no limit" as -1, or as the largest 64-bit number.
        if text.eq_ignore_ascii_case("none") || matches!(text.parse(), Ok(-1 | i64::MAX)) {
            return Ok(None);
        }
        self.0.parse(text).map(Some).map_err(|reason| format!("{reason}; \"none\" is no limit"))
    }

    fn print(&self, limit: &Option<T>) -> String {
        limit.as_ref().map_or_else(|| "none".to_owned(), |limit| self.0.print(limit))
    }

    fn print_for_kafka(&self, limit: &Option<T>) -> String {
        limit.as_ref().map_or_else(|| "-1".to_owned(), |limit| self.0.print_for_kafka(limit))
    }
}

/// One of a few words, in any letter case.
pub(crate) struct OneOf<'a, T>(pub &'a [(&'a str, T)]);

impl<T: Copy + PartialEq> Kind<T> for OneOf<'_, T> {
    fn parse(&self, text: &str) -> Result<T, String> {
        let found = self.0.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        found.map(|&(_, value)| value).ok_or_else(|| {
            let words: Vec<&str> = self.0.iter().map(|&(word, _)| word).collect();
            format!("expected one of {}", words.join(", "))
        })
    }

    fn print(&self, value: &T) -> String {
        let found = self.0.iter().find(|(_, known)| known == value);
        found.expect("every value has a word").0.to_owned()
    }
}

/// True or false, also in the spellings that environment variables tend to have.
pub(crate) struct Switch;

impl Kind<bool> for Switch {
    fn parse(&self, text: &str) -> Result<bool, String> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err("expected true or false".to_owned()),
        }
    }

    fn print(&self, on: &bool) -> String {
        on.to_string()
    }
}

/// An address to listen on. Names other than `localhost` are refused, so that whether an address
/// is loopback never depends on a resolver.
pub(crate) struct Address;

impl Kind<SocketAddr> for Address {
    fn parse(&self, text: &str) -> Result<SocketAddr, String> {
        let address = match text.rsplit_once(':') {
            Some((host, port)) if host.eq_ignore_ascii_case("localhost") => {
                port.parse().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into())
            }
            _ => text.parse().ok(),
        };
        let examples = "127.0.0.1:7470, localhost:7470 or [::1]:7470";
        address.ok_or_else(|| format!("expected an IP address and a port, such as {examples}"))
    }

    fn print(&self, address: &SocketAddr) -> String {
        address.to_string()
    }
}

/// A name or an address for others to connect to.
pub(crate) struct HostAndPort;

impl Kind<(String, u16)> for HostAndPort {
    fn parse(&self, text: &str) -> Result<(String, u16), String> {
        let parts = text.rsplit_once(':').and_then(|(host, port)| {
            let host = host.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(host);
            let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-_:".contains(c);
            let is_host = (1..=253).contains(&host.len()) && host.chars().all(is_plain);
            Some((is_host.then(|| host.to_owned())?, port.parse().ok().filter(|port| *port > 0)?))
        });
        match parts {
            None => Err("expected a host and a port, such as broker.example.com:9092".to_owned()),
            Some((host, _)) if host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) => {
                Err("no client can connect to that; give a name or an address of this machine"
                    .into())
            }
            Some(parts) => Ok(parts),
        }
    }

    fn print(&self, (host, port): &(String, u16)) -> String {
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }
}

/// One or more values with commas between them, or a list in TOML.
pub(crate) struct ListOf<K>(pub K);

impl<T, K: Kind<T>> Kind<Vec<T>> for ListOf<K> {
    fn parse(&self, text: &str) -> Result<Vec<T>, String> {
        // An IPv6 address begins with a bracket too, but has its port after the closing one.
        let items = text.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(text);
        items.split(',').map(|item| self.0.parse(item.trim_matches([' ', '"', '\'']))).collect()
    }

    fn print(&self, items: &Vec<T>) -> String {
        Vec::from_iter(items.iter().map(|item| self.0.print(item))).join(",")
    }
}
/// Something that can be turned off.
pub(crate) struct OrOff<K>(pub K);

impl<T, K: Kind<T>> Kind<Option<T>> for OrOff<K> {
    fn parse(&self, text: &str) -> Result<Option<T>, String> {
        if text.eq_ignore_ascii_case("off") {
            return Ok(None);
        }
        self.0.parse(text).map(Some).map_err(|reason| format!("{reason}; or \"off\""))
    }

    fn print(&self, value: &Option<T>) -> String {
        value.as_ref().map_or_else(|| "off".to_owned(), |value| self.0.print(value))
    }
}

/// Text that is not empty.
pub(crate) struct Text;

impl Kind<String> for Text {
    fn parse(&self, text: &str) -> Result<String, String> {
        if text.is_empty() { Err("it cannot be empty".to_owned()) } else { Ok(text.to_owned()) }
    }

    fn print(&self, text: &String) -> String {
        text.clone()
    }
}

/// Names of hosts, with commas between them or as a TOML list.
pub(crate) struct Hosts;

impl Kind<Vec<String>> for Hosts {
    fn parse(&self, text: &str) -> Result<Vec<String>, String> {
        let hosts = text.split(',').map(|it| it.trim_matches([' ', '"', '\'', '[', ']']));
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
        let parse = |host: &str| {
            (!host.is_empty() && host.chars().all(is_plain)).then(|| host.to_ascii_lowercase())
        };
        let expected = "expected names without a scheme or a port, such as a.example,b.example";
        hosts.map(parse).collect::<Option<_>>().ok_or_else(|| expected.to_owned())
    }

    fn print(&self, hosts: &Vec<String>) -> String {
        hosts.join(",")
    }
}

/// A path, with the error for an empty one. Lists, `~` and control characters are refused.
pub(crate) struct Path(&'static str);

pub(crate) const FOLDER: Path = Path("expected one folder's path");
pub(crate) const FILE: Path = Path("expected one file's path");

impl Kind<PathBuf> for Path {
    fn parse(&self, text: &str) -> Result<PathBuf, String> {
        let reason = if text.is_empty() || (text.starts_with('[') && text.ends_with(']')) {
            self.0
        } else if text == "~" || text.starts_with("~/") {
            "only a shell knows what ~ means; give the whole path"
        } else if text.contains(char::is_control) {
            "it has a control character; in TOML, a path with backslashes needs single quotes"
        } else {
            return Ok(text.into());
        };
        Err(reason.to_owned())
    }

    fn print(&self, path: &PathBuf) -> String {
        path.display().to_string()
    }
}
