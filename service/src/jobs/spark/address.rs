//! Parses Spark Connect's connection string: `sc://host:port/;use_ssl=true;token=…;user_id=…`.

use reqwest::Url;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};

const DEFAULT_PORT: u16 = 15002;

/// Where a Spark Connect server is, and how to authenticate to it.
#[derive(Debug, Clone)]
pub struct SparkAddress {
    /// The scheme, host and port, as in `https://spark:443`.
    pub(super) origin: String,
    pub(super) user: String,
    /// The token, and every parameter that has no meaning here, as headers for each call. All are
    /// marked as sensitive, so that they are never printed.
    pub(super) headers: HeaderMap,
}

impl SparkAddress {
    /// Parses a connection string. The error never quotes the text, which may hold a token.
    pub fn parse(text: &str) -> Result<Self, String> {
        let malformed = || {
            "expected sc://HOST:PORT, optionally followed by /;use_ssl=true;token=TOKEN".to_owned()
        };
        let mut parts = text.trim().split(';');
        let url = parts.next().and_then(|start| Url::parse(start).ok());
        let is_plain = |url: &Url| {
            ["", "/"].contains(&url.path())
                && !url.authority().contains('@')
                && url.query().is_none()
        };
        let url = url
            .filter(|url| url.scheme() == "sc" && is_plain(url))
            .ok_or_else(malformed)?;
        let host = url.host_str().ok_or_else(malformed)?;
        let port = url.port().unwrap_or(DEFAULT_PORT);
        let mut use_ssl = None;
        let mut user = "nunatak".to_owned();
        let mut headers = HeaderMap::new();
        for part in parts.filter(|part| !part.is_empty()) {
            let (key, value) = part.split_once('=').ok_or_else(malformed)?;
            let value = percent_encoding::percent_decode_str(value)
                .decode_utf8()
                .map_err(|_| malformed())?;
            let (name, value) = match key {
                "use_ssl" => {
                    let parsed = value.to_ascii_lowercase().parse::<bool>();
                    use_ssl = Some(parsed.map_err(|_| "use_ssl must be true or false")?);
                    continue;
                }
                "user_id" => {
                    user = value.into_owned();
                    continue;
                }
                "token" => (AUTHORIZATION, format!("Bearer {value}")),
                other => (
                    HeaderName::try_from(other).map_err(|_| malformed())?,
                    value.into_owned(),
                ),
            };
            let mut value = HeaderValue::try_from(value).map_err(|_| malformed())?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        // As in Spark's own clients, a token turns TLS on unless `use_ssl` says otherwise.
        let scheme = if use_ssl.unwrap_or(headers.contains_key(AUTHORIZATION)) {
            "https"
        } else {
            "http"
        };
        Ok(Self {
            origin: format!("{scheme}://{host}:{port}"),
            user,
            headers,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_implies_tls_and_is_never_shown() {
        let origin = |text| SparkAddress::parse(text).map(|address| address.origin);
        assert_eq!(origin("sc://spark").unwrap(), "http://spark:15002");
        assert_eq!(
            origin("sc://[::1]:7/;token=t;use_ssl=False").unwrap(),
            "http://[::1]:7"
        );
        let address = SparkAddress::parse("sc://spark:443/;token=hush;x-cluster=hush").unwrap();
        assert_eq!(address.origin, "https://spark:443");
        assert!(!format!("{address:?}").contains("hush"));
        for bad in [
            "http://spark",
            "sc://",
            "sc://a:hush@spark",
            "sc://spark/hush",
            "sc://spark/;hush",
            "sc://spark/;use_ssl=hush",
        ] {
            assert!(!origin(bad).unwrap_err().contains("hush"));
        }
    }
}
