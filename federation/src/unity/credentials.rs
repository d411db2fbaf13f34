//! Translates Unity's temporary credentials into the settings that Iceberg's clients know.

use nunatak_api_spec::StringMap;
use serde_json::Value;

/// Returns the settings for a table's location, or `None` if the reply holds no credential for that
/// location's cloud.
pub(super) fn settings(reply: &Value, location: &str) -> Option<StringMap> {
    let text = |pointer: &str| Some(reply.pointer(pointer)?.as_str()?.to_owned());
    let (scheme, _) = location.split_once(':')?;
    let mut settings = StringMap::new();
    let expiry_key = match scheme {
        "s3" | "s3a" => {
            let key_id = text("/aws_temp_credentials/access_key_id")?;
            settings.insert("s3.access-key-id".into(), key_id);
            if let Some(secret) = text("/aws_temp_credentials/secret_access_key") {
                settings.insert("s3.secret-access-key".into(), secret);
            }
            if let Some(token) = text("/aws_temp_credentials/session_token") {
                settings.insert("s3.session-token".into(), token);
            }
            "s3.session-token-expires-at-ms".to_owned()
        }
        "gs" => {
            let token = text("/gcp_oauth_token/oauth_token")?;
            settings.insert("gcs.oauth2.token".into(), token);
            "gcs.oauth2.token-expires-at".to_owned()
        }
        _ => {
            let token = text("/azure_user_delegation_sas/sas_token")?;
            let (_, host_and_path) = location.split_once('@')?;
            let host = host_and_path.split('/').next()?;
            settings.insert("adls.sas-token".into(), token.clone());
            settings.insert(format!("adls.sas-token.{host}"), token);
            format!("adls.sas-token-expires-at-ms.{host}")
        }
    };
    if let Some(expiry) = reply["expiration_time"].as_i64() {
        settings.insert(expiry_key, expiry.to_string());
    }
    Some(settings)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_aws_credential_gets_the_names_that_clients_know() {
        let keys = json!({"access_key_id": "a", "secret_access_key": "b", "session_token": "c"});
        let reply = json!({"aws_temp_credentials": keys, "expiration_time": 5});
        let expected = json!({
            "s3.access-key-id": "a",
            "s3.secret-access-key": "b",
            "s3.session-token": "c",
            "s3.session-token-expires-at-ms": "5",
        });
        assert_eq!(json!(settings(&reply, "s3a://b/t")), expected);
    }

    #[test]
    fn azure_and_google_credentials_get_the_names_that_clients_know() {
        let azure =
            json!({"azure_user_delegation_sas": {"sas_token": "sig=x"}, "expiration_time": 5});
        assert_eq!(
            json!(settings(&azure, "abfss://c@a.dfs.core.windows.net/t")),
            json!({
                "adls.sas-token": "sig=x",
                "adls.sas-token-expires-at-ms.a.dfs.core.windows.net": "5",
                "adls.sas-token.a.dfs.core.windows.net": "sig=x",
            })
        );
        let google = json!({"gcp_oauth_token": {"oauth_token": "x"}, "aws_temp_credentials": null});
        assert_eq!(
            json!(settings(&google, "gs://b/t")),
            json!({"gcs.oauth2.token": "x"})
        );
        assert_eq!(settings(&json!({"url": "s3://b/t"}), "s3://b/t"), None);
    }
}
