//! The broker's settings by name: setting one, listing them all, and checking them together.

use std::net::SocketAddr;

use crate::table::Entry;
use crate::units::{format_duration, format_size};
use crate::{SettingError, Settings, TopicSettings, settings, topic};

/// In front of a topic setting's name, this makes it the default for new topics.
const TOPIC_PREFIX: &str = "topic.";

/// One setting and its value, as text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// Its name, such as `data.dir`.
    pub key: String,
    /// Its value as a person would write it, such as `16MiB`.
    pub value: String,
    /// Whether this is a topic setting that shows its built-in default. Setting that same value
    /// explicitly can make a difference, since some defaults depend on the topic's other settings.
    pub implied: bool,
}

impl Settings {
    /// Sets one setting from text. [`Settings::validate`] checks it against the others.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), SettingError> {
        if let Some(entry) = Entry::find(settings::TABLE, key) {
            return entry.set(self, value);
        }
        let name = key.strip_prefix(TOPIC_PREFIX);
        let Some(entry) = name.and_then(|name| Entry::find(topic::TABLE, name)) else {
            let advice = "`tidelog config print` lists them all";
            return Err(SettingError::unknown(key, keys().iter().map(String::as_str), advice));
        };
        let value = TopicSettings::canonical(entry.key, value)
            .map_err(|error| SettingError::new(format!("{TOPIC_PREFIX}{error}")))?;
        self.topic.defaults.insert(entry.key.to_owned(), value);
        Ok(())
    }

    /// Checks that no setting contradicts another.
    pub fn validate(&self) -> Result<(), SettingError> {
        let Settings { limits, memory, topic, .. } = self;
        self.check_tls()?;
        self.check_cluster()?;
        let batch = ("limits.batch_bytes", limits.batch_bytes);
        let decompressed = ("limits.decompressed_bytes", limits.decompressed_bytes);
        let sizes = [
            (batch, ("limits.request_bytes", limits.request_bytes)),
            (batch, decompressed),
            (batch, ("memory.requests", memory.requests)),
            (batch, ("memory.replies", memory.replies)),
            (decompressed, ("memory.decompression", memory.decompression)),
        ];
        TopicSettings::resolve(self.topic_defaults())?;
        for (key, value) in self.topic_defaults() {
            TopicSettings::check_honoured(key, value, self)
                .map_err(|error| SettingError::new(format!("{TOPIC_PREFIX}{error}")))?;
        }
        for (inner, outer) in sizes {
            SettingError::unless_ordered(inner, outer, format_size)?;
        }
        SettingError::unless_ordered(
            ("transactions.timeout", self.transactions.timeout),
            ("transactions.max_timeout", self.transactions.max_timeout),
            format_duration,
        )?;
        SettingError::unless_ordered(
            ("topic.partitions", topic.partitions as usize),
            ("limits.partitions", limits.partitions),
            |count| count.to_string(),
        )
    }

    /// Whether the broker is a node of a cluster, and not on its own.
    pub fn is_clustered(&self) -> bool {
        self.cluster.seeds.is_some()
    }

    fn check_cluster(&self) -> Result<(), SettingError> {
        let cluster = &self.cluster;
        let secrets = (cluster.secret.is_some(), cluster.secret_file.is_some());
        let problem = match (cluster.peer.is_some(), self.is_clustered(), secrets) {
            (false, false, _) => return Ok(()),
            (true, false, _) => {
                "cluster.peer (--peer) is set, so cluster.seeds (--seeds) is needed too"
            }
            (false, true, _) => {
                "cluster.seeds (--seeds) is set, so cluster.peer (--peer) is needed too"
            }
            (.., (false, false)) => {
                "a cluster needs a secret; give every node the same one in TIDELOG_CLUSTER_SECRET or cluster.secret_file"
            }
            (.., (true, true)) => {
                "both TIDELOG_CLUSTER_SECRET and cluster.secret_file are set; keep one"
            }
            _ => return Ok(()),
        };
        Err(SettingError::new(problem))
    }
    fn check_tls(&self) -> Result<(), SettingError> {
        let tls = &self.tls;
        let cert = ("tls.cert_file", tls.cert_file.is_some());
        let key = ("tls.key_file", tls.key_file.is_some());
        let ca = ("tls.client_ca_file", tls.client_ca_file.is_some());
        let required = ("tls.require_client_cert", tls.require_client_cert);
        for pair in [(cert, key), (key, cert), (ca, cert), (required, ca)] {
            if let ((given, true), (missing, false)) = pair {
                let message = format!("{given} is set, so {missing} is needed too");
                return Err(SettingError::new(message));
            }
        }
        Ok(())
    }

    /// The listeners that other machines can reach: each one's setting, its address, and whether
    /// it uses TLS.
    pub fn exposed(&self) -> impl Iterator<Item = (&'static str, SocketAddr, bool)> {
        let listeners = [
            ("grpc.listen", Some(self.grpc.listen), self.grpc.tls),
            ("kafka.listen", self.kafka.listen, self.kafka.tls),
            ("kafka.direct", self.kafka.direct, self.kafka.tls),
            ("http.listen", self.http.listen, self.http.tls),
        ];
        listeners.into_iter().filter_map(|(key, address, tls)| {
            let address = address.filter(|it| !it.ip().to_canonical().is_loopback())?;
            Some((key, address, tls && self.tls.cert_file.is_some()))
        })
    }

    /// Checks, for a broker that has no user, that no listener is open to other machines unless
    /// that was asked for.
    pub fn check_exposure(&self) -> Result<(), SettingError> {
        let exposed = self.exposed().next().filter(|_| !self.auth.allow_anonymous);
        let Some((key, address, _)) = exposed else { return Ok(()) };
        Err(SettingError::new(format!(
            "{key} is {address}, which other machines can reach, and the broker has no user; \
             listen on loopback, give a first admin's password in TIDELOG_AUTH_ADMIN_PASSWORD \
             or auth.admin_password_file, or let anyone in with --allow-anonymous \
             (auth.allow_anonymous)"
        )))
    }

    /// Every setting, section by section, with the topic settings last.
    pub fn list(&self) -> Vec<Setting> {
        let own = settings::TABLE.iter().map(|entry| Setting {
            key: entry.key.to_owned(),
            value: (entry.print)(self),
            implied: false,
        });
        // Defaults that were edited into something invalid are for `validate` to report.
        let given = TopicSettings::given(self.topic_defaults()).unwrap_or_default();
        let of_topics = topic::TABLE.iter().map(|entry| Setting {
            key: format!("{TOPIC_PREFIX}{}", entry.key),
            value: (entry.print)(&given),
            implied: !self.topic.defaults.contains_key(entry.key),
        });
        own.chain(of_topics).collect()
    }

    fn topic_defaults(&self) -> impl Iterator<Item = (&str, &str)> {
        self.topic.defaults.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

/// The name of every setting.
pub(crate) fn keys() -> Vec<String> {
    Settings::default().list().into_iter().map(|setting| setting.key).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_is_valid_and_parses_back() {
        let mut settings = Settings::default();
        for Setting { key, value, .. } in Settings::default().list() {
            settings.set(&key, &value).unwrap();
        }
        assert_eq!(settings.validate(), Ok(()));
        assert_eq!(TopicSettings::resolve(settings.topic_defaults()), Ok(TopicSettings::default()));
        settings.topic.defaults.clear();
        assert_eq!(settings, Settings::default());
    }

    #[test]
    fn a_contradiction_names_both_settings() {
        for (key, value, other) in [
            ("limits.request_bytes", "1MiB", "limits.batch_bytes (16MiB)"),
            ("limits.decompressed_bytes", "1MiB", "limits.batch_bytes (16MiB)"),
            ("limits.decompressed_bytes", "1GiB", "memory.decompression (128MiB)"),
            ("memory.requests", "1MiB", "limits.batch_bytes (16MiB)"),
            ("memory.replies", "1MiB", "limits.batch_bytes (16MiB)"),
            ("topic.max.message.bytes", "17MiB", "limits.batch_bytes (16MiB)"),
            ("topic.partitions", "100001", "limits.partitions (100000)"),
        ] {
            let mut settings = Settings::default();
            settings.set(key, value).unwrap();
            let error = settings.validate().unwrap_err().to_string();
            assert!(error.contains(&format!("{key} ({value})")), "{error}");
            assert!(error.contains(other), "{error}");
        }
    }

    #[test]
    fn an_advertised_address_is_one_that_a_client_could_connect_to() {
        let mut settings = Settings::default();
        for (given, host) in [("kafka-1.example:19092", "kafka-1.example"), ("[::1]:19092", "::1")]
        {
            settings.set("kafka.advertised", given).unwrap();
            assert_eq!(settings.kafka.advertised, Some((host.to_owned(), 19092)));
            assert!(settings.list().iter().any(|it| it.value == given));
        }
        for wrong in ["0.0.0.0:9092", "[::]:9092", "host", "host:0", ":9092", "PLAINTEXT://host:1"]
        {
            assert!(settings.set("kafka.advertised", wrong).is_err(), "{wrong}");
        }
        settings.set("kafka.advertised", "off").unwrap();
        assert_eq!(settings.kafka.advertised, None);
    }

    #[test]
    fn no_listener_is_open_to_other_machines_unless_that_is_allowed() {
        for key in ["grpc.listen", "kafka.listen", "kafka.direct", "http.listen"] {
            let mut settings = Settings::default();
            settings.set(key, "0.0.0.0:9").unwrap();
            let error = settings.check_exposure().unwrap_err().to_string();
            assert!(error.starts_with(key) && error.contains("--allow-anonymous"), "{error}");
            settings.auth.allow_anonymous = true;
            assert_eq!(settings.check_exposure(), Ok(()));
        }
    }

    #[test]
    fn half_of_tls_is_refused() {
        for (key, value, missing) in [
            ("tls.cert_file", "a", "tls.key_file"),
            ("tls.key_file", "a", "tls.cert_file"),
            ("tls.client_ca_file", "a", "tls.cert_file"),
            ("tls.require_client_cert", "true", "tls.client_ca_file"),
        ] {
            let mut settings = Settings::default();
            settings.set(key, value).unwrap();
            assert!(settings.validate().unwrap_err().to_string().contains(missing), "{key}");
        }
    }

    #[test]
    fn localhost_is_the_loopback_address() {
        let mut settings = Settings::default();
        settings.set("grpc.listen", "localhost:9").unwrap();
        assert_eq!(settings.grpc.listen.to_string(), "127.0.0.1:9");
    }
}
