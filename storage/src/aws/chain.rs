//! AWS's standard credential chain, which finds the server's own keys in its environment.

use std::sync::Arc;
use std::time::Duration;

use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::provider_config::ProviderConfig;
use aws_credential_types::provider::ProvideCredentials;
use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use chrono::{DateTime, Utc};
use object_store::aws::AwsCredential;

use super::credential;
use crate::egress::CALL_TIMEOUT;
use crate::error::with_causes;
use crate::expiring::Expires;
use crate::token_service::without_secrets;
use crate::{Egress, Error, Result};

/// How long to use keys that have no expiry, before asking the chain again.
const REREAD_AFTER: Duration = Duration::from_secs(600);

type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(super) async fn find_keys(
    region: &str,
    egress: &Egress,
) -> Result<Expires<Arc<AwsCredential>>> {
    let transport = Transport {
        egress: egress.clone(),
        timeout: CALL_TIMEOUT,
    };
    let chain = DefaultCredentialsChain::builder()
        .configure(ProviderConfig::without_region().with_http_client(transport))
        .region(aws_config::Region::new(region.to_owned()))
        .build()
        .await;
    let found = chain.provide_credentials().await.map_err(|error| {
        // The error itself says only that something has failed.
        let cause = without_secrets(&with_causes(&error), &[]);
        let advice = "set the server's AWS credentials, or give the catalog its own keys";
        Error::failed("AWS's credential chain", format!("{cause}; {advice}"))
    })?;
    // The cache renews keys halfway to their expiry, which is why the time is doubled.
    let expiry = found
        .expiry()
        .map_or_else(|| Utc::now() + REREAD_AFTER * 2, DateTime::from);
    let value = credential(
        found.access_key_id(),
        found.secret_access_key(),
        found.session_token(),
    )?;
    Ok(Expires { value, expiry })
}

/// Sends the chain's requests through the server's proxy, and with its authorities.
#[derive(Debug, Clone)]
struct Transport {
    egress: Egress,
    timeout: Duration,
}

impl Transport {
    async fn send(&self, request: HttpRequest) -> std::result::Result<HttpResponse, BoxError> {
        let method = request.method().parse()?;
        let mut builder = self.egress.request(method, request.uri())?;
        for (name, value) in request.headers() {
            builder = builder.header(name, value);
        }
        let body = request.body().bytes().unwrap_or_default().to_vec();
        let reply = builder.body(body).timeout(self.timeout).send().await?;
        let status = reply.status().as_u16().try_into()?;
        let headers = reply.headers().clone();
        let mut response = HttpResponse::new(status, reply.bytes().await?.into());
        for (name, value) in &headers {
            let value = String::from_utf8_lossy(value.as_bytes()).into_owned();
            response.headers_mut().try_append(name.to_string(), value)?;
        }
        Ok(response)
    }
}

impl HttpConnector for Transport {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let transport = self.clone();
        HttpConnectorFuture::new(async move {
            transport.send(request).await.map_err(ConnectorError::io)
        })
    }
}

impl HttpClient for Transport {
    /// The chain gives the instance's metadata service short time limits, because there may be none.
    fn http_connector(
        &self,
        settings: &HttpConnectorSettings,
        _: &RuntimeComponents,
    ) -> SharedHttpConnector {
        let limits = settings.connect_timeout().zip(settings.read_timeout());
        SharedHttpConnector::new(Self {
            egress: self.egress.clone(),
            timeout: limits.map_or(self.timeout, |(connect, read)| connect + read),
        })
    }
}
