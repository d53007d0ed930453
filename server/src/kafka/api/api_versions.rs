//! ApiVersions 0 to 4. Produce is listed from version 0, although 3 is the first that is served,
//! because librdkafka would otherwise stop compressing. The feature `transaction.version` tells
//! clients to use the transaction protocol of KIP-890.

use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};

use super::prelude::*;
use super::table::APIS;

impl Api for ApiVersionsRequest {
    const SERVED: RangeInclusive<i16> = 0..=4;
    const FIELDS: &[Field] =
        fields! { client_software_name: STRING.since(3), client_software_version: STRING.since(3) };
    const MAY_BLOCK: bool = false;

    async fn answer(self, _: &Call) -> ApiVersionsResponse {
        let (name, level) = (text("transaction.version"), 2);
        let supported = SupportedFeatureKey::default()
            .with_name(name.clone())
            .with_min_version(level)
            .with_max_version(level);
        let finalized = FinalizedFeatureKey::default()
            .with_name(name)
            .with_min_version_level(level)
            .with_max_version_level(level);
        versions()
            .with_supported_features(vec![supported])
            .with_finalized_features_epoch(0)
            .with_finalized_features(vec![finalized])
    }
}

fn versions() -> ApiVersionsResponse {
    let served = APIS.iter().map(|api| {
        let first = if api.key == ApiKey::Produce { 0 } else { *api.versions.start() };
        ApiVersion::default()
            .with_api_key(api.key as i16)
            .with_min_version(first)
            .with_max_version(*api.versions.end())
    });
    ApiVersionsResponse::default().with_api_keys(served.collect())
}

/// The answer to a version that is too new. It goes out as version 0, which every client can read.
pub fn versions_refusal() -> ApiVersionsResponse {
    let mut refusal = versions().with_error_code(Code::UnsupportedVersion.code());
    refusal.api_keys.retain(|api| api.api_key == ApiKey::ApiVersions as i16);
    refusal
}
