//! Signs requests with AWS Signature Version 4, through the `aws-sigv4` crate.

use std::time::SystemTime;

use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
    UriPathNormalizationMode,
};
use aws_sigv4::sign::v4::SigningParams;
use object_store::aws::AwsCredential;

use crate::{Error, Result};

/// The parts of a request that go into its signature.
pub(crate) struct Request<'a> {
    pub service: &'a str,
    pub region: &'a str,
    pub method: &'a str,
    pub uri: &'a str,
    /// The headers that the signature is to cover, besides `host`.
    pub headers: &'a [(&'a str, &'a str)],
    pub body: SignableBody<'a>,
    /// Whether to send the body's hash in the header `x-amz-content-sha256`.
    pub announces_hash: bool,
}

/// Signs a request, and returns the headers to add to it.
pub(crate) fn sign(request: Request<'_>, keys: &AwsCredential) -> Result<Vec<(String, String)>> {
    let unsignable = |error: &dyn std::error::Error| {
        Error::InvalidRequest(format!("The request cannot be signed: {error}"))
    };
    let mut settings = SigningSettings::default();
    // Unlike other services, S3 signs the path exactly as it is sent.
    if request.service == "s3" {
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
    }
    if request.announces_hash {
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
    }
    let identity = aws_credential_types::Credentials::new(
        &keys.key_id,
        &keys.secret_key,
        keys.token.clone(),
        None,
        "nunatak",
    )
    .into();
    let params = SigningParams::builder()
        .identity(&identity)
        .region(request.region)
        .name(request.service)
        .time(SystemTime::now())
        .settings(settings)
        .build()
        .map_err(|error| unsignable(&error))?;
    let signable = SignableRequest::new(
        request.method,
        request.uri,
        request.headers.iter().copied(),
        request.body,
    )
    .map_err(|error| unsignable(&error))?;
    let signed = aws_sigv4::http_request::sign(signable, &params.into())
        .map_err(|error| unsignable(&error))?;
    let (instructions, _signature) = signed.into_parts();
    Ok(instructions
        .headers()
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect())
}
