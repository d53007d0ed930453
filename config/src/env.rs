//! Settings in the environment: `a.b` is `TIDELOG_A_B`.

use std::ffi::OsString;

use crate::error::quote;
use crate::keys::keys;
use crate::{Secret, SettingError, Settings, nearest};

const PREFIX: &str = "TIDELOG_";

/// The command line's variables, which often share a shell or a container with the broker's.
const NOT_SETTINGS: &[&str] =
    &["BROKER", "CONFIG", "USER", "PASSWORD", "TOKEN", "TLS", "TLS_CA", "TLS_CERT", "TLS_KEY"];
const ADMIN_PASSWORD: &str = "AUTH_ADMIN_PASSWORD";
const CLUSTER_SECRET: &str = "CLUSTER_SECRET";

/// A setting's variable, without the prefix.
fn variable_of(key: &str) -> String {
    key.replace('.', "_").to_ascii_uppercase()
}

/// Whether an unknown variable begins like a setting. Kubernetes adds variables of its own for each
/// service, such as `TIDELOG_KAFKA_PORT` for one named `tidelog-kafka`, and those do not count.
fn is_meant_as_setting(name: &str, keys: &[String]) -> bool {
    let Some((first_word, rest)) = name.split_once('_') else { return false };
    let section = format!("{}.", first_word.to_ascii_lowercase());
    keys.iter().any(|key| key.starts_with(&section))
        && !rest.split('_').any(|word| matches!(word, "PORT" | "SERVICE"))
}

impl Settings {
    /// Sets what the `TIDELOG_*` variables give, and returns a warning for each that is unknown.
    ///
    /// An unknown name in one of the settings' sections is an error instead, since it was meant as a
    /// setting. The values of unknown variables, which may be secrets, are never looked at.
    pub fn apply_env(
        &mut self,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Vec<String>, SettingError> {
        let keys = keys();
        let known: Vec<String> = keys.iter().map(|key| variable_of(key)).collect();
        let mut warnings = Vec::new();
        for (variable, value) in variables {
            let variable = variable.to_string_lossy();
            let Some(name) = variable.strip_prefix(PREFIX) else { continue };
            if let Some(index) = known.iter().position(|known| known == name) {
                let outcome = match value.to_str() {
                    Some(value) => self.set(&keys[index], value),
                    None => Err(SettingError::new("its value is not UTF-8")),
                };
                outcome.map_err(|error| SettingError::new(format!("{variable}: {error}")))?;
            } else if [ADMIN_PASSWORD, CLUSTER_SECRET].contains(&name) {
                let not_text = |_| SettingError::new(format!("{variable} is not UTF-8"));
                let secret = Some(Secret(value.into_string().map_err(not_text)?));
                match name {
                    ADMIN_PASSWORD => self.auth.admin_password = secret,
                    _ => self.cluster.secret = secret,
                }
            } else if !NOT_SETTINGS.contains(&name) {
                let hint = nearest(name, known.iter().map(String::as_str))
                    .map(|near| format!("; did you mean {PREFIX}{near}?"))
                    .unwrap_or_default();
                if is_meant_as_setting(name, &keys) {
                    let message = format!("{} is not a setting{hint}", quote(&variable));
                    return Err(SettingError::new(message));
                }
                warnings
                    .push(format!("ignoring {}, which is not a setting{hint}", quote(&variable)));
            }
        }
        warnings.sort();
        Ok(warnings)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn load(variables: &[(&str, &str)]) -> Result<(Settings, Vec<String>), SettingError> {
        let mut settings = Settings::default();
        let warnings = settings.apply_env(variables.iter().map(|&(k, v)| (k.into(), v.into())))?;
        Ok((settings, warnings))
    }

    #[test]
    fn every_setting_has_a_variable_of_its_own() {
        let mut names: BTreeSet<String> = NOT_SETTINGS.iter().map(|&name| name.into()).collect();
        for key in keys() {
            assert!(names.insert(variable_of(&key)), "{key}");
        }
    }

    #[test]
    fn variables_set_broker_and_topic_settings() {
        let variables =
            [("TIDELOG_DATA_MAX_UNSYNCED", "1MB"), ("TIDELOG_TOPIC_RETENTION_MS", "1s")];
        let (settings, warnings) = load(&variables).unwrap();
        assert_eq!(settings.data.max_unsynced, 1_000_000);
        assert_eq!(settings.topic.defaults["retention.ms"], "1000");
        assert_eq!(warnings, [""; 0]);
    }

    #[test]
    fn a_wrong_value_names_its_variable() {
        let error = load(&[("TIDELOG_DATA_DIR", "")]).unwrap_err().to_string();
        assert!(error.starts_with(r#"TIDELOG_DATA_DIR: data.dir cannot be """#), "{error}");
    }

    #[test]
    fn a_misspelt_setting_is_refused_without_its_value() {
        let error = load(&[("TIDELOG_TOPIC_RETENSION_MS", "secret")]).unwrap_err().to_string();
        let advice = "is not a setting; did you mean TIDELOG_TOPIC_RETENTION_MS?";
        assert_eq!(error, format!("\"TIDELOG_TOPIC_RETENSION_MS\" {advice}"));
    }

    #[test]
    fn other_unknown_variables_only_warn_and_keep_their_values_secret() {
        let (settings, warnings) = load(&[
            ("PATH", "/bin"),
            ("TIDELOG_BROKER", "localhost:1"),
            ("TIDELOG_PORT_7470_TCP", "secret"),
            ("TIDELOG_KAFKA_SERVICE_HOST", "secret"),
        ])
        .unwrap();
        assert_eq!(settings, Settings::default());
        let expected = [
            r#"ignoring "TIDELOG_KAFKA_SERVICE_HOST", which is not a setting"#,
            r#"ignoring "TIDELOG_PORT_7470_TCP", which is not a setting"#,
        ];
        assert_eq!(warnings, expected);
    }
}
