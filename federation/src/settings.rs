//! A connection's settings, and the ways of reading them that several backends share.

use std::str::FromStr;
use std::time::Duration;

use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{
    AuthenticationSettings, AuthenticationType, ConnectionConfigInfo, StorageKeys, StorageKind,
};
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_storage::{AwsIdentity, AwsRole, Environment, ambient_aws_region};

const TIMEOUT: &str = "nunatak.timeout-seconds";
const CONCURRENCY: &str = "nunatak.max-concurrency";
const DEFAULT_TIMEOUT_SECONDS: u64 = 15;
const DEFAULT_CONCURRENCY: usize = 32;

/// All that a backend is told about its catalog when it connects.
pub struct Settings<'a> {
    pub config: &'a ConnectionConfigInfo,
    /// The connection's secrets, by their names in `authenticationParameters` or `properties`.
    pub secrets: &'a StorageKeys,
    /// The catalog's default base location.
    pub base_location: &'a str,
    pub storage: &'a StorageKind,
    /// The server's guards, which say what hosts and local folders a catalog may use.
    pub environment: &'a Environment,
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    ErrorKind::BadRequest.with(message)
}

/// Parses a connection property, if it is set, whatever its case. `expected` completes the error's
/// words "must be …".
pub(crate) fn parse_property<T: FromStr>(
    properties: &StringMap,
    key: &str,
    expected: &str,
) -> Result<Option<T>> {
    let value = properties
        .get(key)
        .map(|value| value.trim().to_ascii_lowercase().parse());
    value
        .transpose()
        .map_err(|_| invalid(format!("The connection property {key} must be {expected}")))
}

pub(crate) fn boolean_property(properties: &StringMap, key: &str) -> Result<Option<bool>> {
    parse_property(properties, key, "true or false")
}

impl Settings<'_> {
    /// The time limit of one call to the upstream.
    pub(crate) fn timeout(&self) -> Result<Duration> {
        let seconds = parse_property::<std::num::NonZeroU16>(
            &self.config.properties,
            TIMEOUT,
            "a number from 1 to 65535",
        )?;
        Ok(Duration::from_secs(
            seconds.map_or(DEFAULT_TIMEOUT_SECONDS, |seconds| seconds.get().into()),
        ))
    }

    /// How many operations may run on the upstream at once.
    pub(crate) fn concurrency(&self) -> Result<usize> {
        let slots = parse_property::<std::num::NonZeroU16>(
            &self.config.properties,
            CONCURRENCY,
            "a number from 1 to 65535",
        )?;
        Ok(slots.map_or(DEFAULT_CONCURRENCY, |slots| slots.get().into()))
    }

    /// Returns a setting without the space around it, and fails if it is missing or blank.
    pub(crate) fn required<'b>(&self, field: &str, value: Option<&'b String>) -> Result<&'b str> {
        let given = value
            .map(|value| value.trim())
            .filter(|value| !value.is_empty());
        given.ok_or_else(|| {
            invalid(format!(
                "This {} connection needs {field}",
                self.config.connection_type
            ))
        })
    }

    pub(crate) fn authentication_type(&self) -> AuthenticationType {
        self.config.authentication_parameters.authentication_type
    }

    /// The fields of `authenticationParameters` that are not secret.
    pub(crate) fn login(&self) -> &AuthenticationSettings {
        &self.config.authentication_parameters.settings
    }

    /// Fails unless the authentication type is one of `accepted`. `names` lists those for the
    /// error.
    pub(crate) fn require_authentication(
        &self,
        accepted: &[AuthenticationType],
        names: &str,
    ) -> Result<()> {
        if accepted.contains(&self.authentication_type()) {
            return Ok(());
        }
        Err(invalid(format!(
            "A {} connection takes the authenticationType {names}",
            self.config.connection_type
        )))
    }

    pub(crate) fn secrets_named(&self, names: &[&str]) -> StorageKeys {
        let chosen = self
            .secrets
            .iter()
            .filter(|(name, _)| names.contains(&name.as_str()));
        chosen
            .map(|(name, secret)| (name.clone(), secret.clone()))
            .collect()
    }

    /// The first region that is given by `region`, `signingRegion`, `implied` or the server's
    /// environment. `implied` is the region that another setting holds, such as an ARN.
    pub(crate) fn aws_region(&self, implied: Option<&str>) -> Result<String> {
        let signing_region = self.login().signing_region.as_deref();
        let given = self.config.target.region.as_deref().or(signing_region);
        let region = given
            .or(implied)
            .map(str::to_owned)
            .or_else(ambient_aws_region);
        self.required("region", region.as_ref()).map(str::to_owned)
    }

    /// The identity that signs requests to AWS: the connection's keys or else the server's own, in
    /// the connection's role if it names one.
    pub(crate) fn aws_identity(&self, region: &str) -> Result<AwsIdentity> {
        let given = self.login().clone();
        let http = &self.environment.http;
        let storage_sts_endpoint = if let StorageKind::S3(s3) = self.storage {
            s3.sts_endpoint.as_ref()
        } else {
            None
        };
        let sts_endpoint = self
            .config
            .properties
            .get("sts.endpoint")
            .or(storage_sts_endpoint);
        let role = AwsRole {
            arn: given.role_arn,
            external_id: given.external_id,
            session_name: given.role_session_name,
            session_policy: given.session_policy,
            sts_endpoint: sts_endpoint
                .map(|address| http.endpoint("sts.endpoint", address))
                .transpose()?,
        };
        let keys = self.secrets_named(&["accessKeyId", "secretAccessKey", "sessionToken"]);
        Ok(AwsIdentity::new(
            given.signing_region.as_deref().unwrap_or(region),
            &keys,
            role,
            http.clone(),
        )?)
    }
}
