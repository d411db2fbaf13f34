//! Unity's temporary credentials, in the settings that Iceberg's clients know.

use nunatak_api_spec::StringMap;
use serde_json::Value;

/// `None` if the reply holds no credential for that location's cloud.
pub(super) fn settings(reply: &Value, location: &str) -> Option<StringMap> {
    let text = |pointer: &str| Some(reply.pointer(pointer)?.as_str()?.to_owned());
    let (secrets, expiry_key) = match location.split_once(':')?.0 {
        "s3" | "s3a" => {
            let keys = [
                ("access-key-id", "access_key_id"),
                ("secret-access-key", "secret_access_key"),
                ("session-token", "session_token"),
            ];
            let secrets = keys.map(|(ours, theirs)| {
                (
                    format!("s3.{ours}"),
                    text(&format!("/aws_temp_credentials/{theirs}")),
                )
            });
            (
                secrets.to_vec(),
                "s3.session-token-expires-at-ms".to_owned(),
            )
        }
        "gs" => (
            vec![(
                "gcs.oauth2.token".to_owned(),
                text("/gcp_oauth_token/oauth_token"),
            )],
            "gcs.oauth2.token-expires-at".to_owned(),
        ),
        _ => {
            let token = text("/azure_user_delegation_sas/sas_token");
            let host = location.split_once('@')?.1.split('/').next()?;
            let secrets = vec![
                ("adls.sas-token".to_owned(), token.clone()),
                (format!("adls.sas-token.{host}"), token),
            ];
            (secrets, format!("adls.sas-token-expires-at-ms.{host}"))
        }
    };
    secrets.first()?.1.as_ref()?;
    let expiry = (
        expiry_key,
        reply["expiration_time"]
            .as_i64()
            .map(|time| time.to_string()),
    );
    Some(
        secrets
            .into_iter()
            .chain([expiry])
            .filter_map(|(key, value)| Some((key, value?)))
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn azure_and_google_credentials_get_the_names_that_clients_know() {
        let azure =
            json!({"azure_user_delegation_sas": {"sas_token": "sig=x"}, "expiration_time": 5});
        assert_eq!(
            json!(settings(&azure, "abfss://c@a.dfs.core.windows.net/t")),
            json!({"adls.sas-token": "sig=x", "adls.sas-token-expires-at-ms.a.dfs.core.windows.net": "5", "adls.sas-token.a.dfs.core.windows.net": "sig=x"})
        );
        let google = json!({"gcp_oauth_token": {"oauth_token": "x"}, "aws_temp_credentials": null});
        assert_eq!(
            json!(settings(&google, "gs://b/t")),
            json!({"gcs.oauth2.token": "x"})
        );
        assert_eq!(settings(&json!({"url": "s3://b/t"}), "s3://b/t"), None);
    }
}
