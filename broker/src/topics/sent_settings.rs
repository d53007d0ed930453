//! A topic's settings in a call to another node, where they travel as text.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidelog_config::{SettingError, TopicSettings};

#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "BTreeMap<String, String>", try_from = "BTreeMap<String, String>")]
pub struct SentSettings(pub TopicSettings);

impl From<SentSettings> for BTreeMap<String, String> {
    fn from(settings: SentSettings) -> Self {
        settings.0.to_map()
    }
}

impl TryFrom<BTreeMap<String, String>> for SentSettings {
    type Error = SettingError;

    fn try_from(pairs: BTreeMap<String, String>) -> Result<SentSettings, SettingError> {
        TopicSettings::resolve(pairs.iter().map(|(key, value)| (&**key, &**value)))
            .map(SentSettings)
    }
}
