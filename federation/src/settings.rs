//! A connection's settings, and the readings of them that backends share.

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

pub struct Settings<'a> {
    pub config: &'a ConnectionConfigInfo,
    /// By their names in `authenticationParameters` or `properties`.
    pub secrets: &'a StorageKeys,
    pub base_location: &'a str,
    pub storage: &'a StorageKind,
    pub environment: &'a Environment,
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    ErrorKind::BadRequest.with(message)
}

/// A property's value, if it is set. `expected` completes "must be …".
pub(crate) fn parsed<T: FromStr>(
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

pub(crate) fn switch(properties: &StringMap, key: &str) -> Result<Option<bool>> {
    parsed(properties, key, "true or false")
}

impl Settings<'_> {
    /// For one call to the upstream.
    pub(crate) fn timeout(&self) -> Result<Duration> {
        let seconds = parsed::<std::num::NonZeroU16>(
            &self.config.properties,
            TIMEOUT,
            "a number from 1 to 65535",
        )?;
        Ok(Duration::from_secs(
            seconds.map_or(DEFAULT_TIMEOUT_SECONDS, |seconds| seconds.get().into()),
        ))
    }

    pub(crate) fn concurrency(&self) -> Result<usize> {
        let slots = parsed::<std::num::NonZeroU16>(
            &self.config.properties,
            CONCURRENCY,
            "a number from 1 to 65535",
        )?;
        Ok(slots.map_or(DEFAULT_CONCURRENCY, |slots| slots.get().into()))
    }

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

    pub(crate) fn authentication(&self) -> (AuthenticationType, &AuthenticationSettings) {
        let parameters = &self.config.authentication_parameters;
        (parameters.authentication_type, &parameters.settings)
    }

    /// `names` spells out `accepted`.
    pub(crate) fn require_authentication(
        &self,
        accepted: &[AuthenticationType],
        names: &str,
    ) -> Result<()> {
        match self.authentication().0 {
            given if accepted.contains(&given) => Ok(()),
            AuthenticationType::Kerberos => Err(invalid("Kerberos is not supported")),
            _ => Err(invalid(format!(
                "A {} connection takes the authenticationType {names}",
                self.config.connection_type
            ))),
        }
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

    /// `implied` is what other settings say, such as an ARN.
    pub(crate) fn aws_region(&self, implied: Option<&str>) -> Result<String> {
        let given = self.config.target.region.as_deref().or(self
            .authentication()
            .1
            .signing_region
            .as_deref());
        let region = given
            .or(implied)
            .map(str::to_owned)
            .or_else(ambient_aws_region);
        self.required("region", region.as_ref()).map(str::to_owned)
    }

    pub(crate) fn aws_identity(&self, region: &str) -> Result<AwsIdentity> {
        let given = self.authentication().1.clone();
        let http = &self.environment.http;
        let of_storage = if let StorageKind::S3(s3) = self.storage {
            s3.sts_endpoint.as_ref()
        } else {
            None
        };
        let sts_endpoint = self.config.properties.get("sts.endpoint").or(of_storage);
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
