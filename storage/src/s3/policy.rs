//! Builds the inline session policy that confines an assumed role to one table's folders.

use std::collections::BTreeMap;

use nunatak_api_spec::management::S3Config;
use serde_json::{Value, json};

use crate::aws::partitions::Partition;
use crate::{Access, Error, Result, Scope};

/// STS refuses a longer policy.
const MAX_CHARACTERS: usize = 2048;

/// The store that a policy is for.
pub(super) struct Target<'a> {
    pub config: &'a S3Config,
    pub region: &'a str,
    pub is_aws: bool,
    pub is_seaweedfs: bool,
}

/// How much a policy allows inside its folders.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    Whole,
    /// This is for when STS has no room for the whole. It leaves out object tags, asking for a
    /// bucket's region, and any KMS key that the settings do not name.
    Essential,
}

/// Returns the policy's JSON text. It fails, rather than allow more, if the text would be too long.
pub(super) fn session_policy(target: &Target<'_>, scope: &Scope, extent: Extent) -> Result<String> {
    let partition = partition(target.config, target.region);
    let mut patterns = BTreeMap::<&str, Vec<String>>::new();
    for folder in &scope.folders {
        // The prefix ends in a slash, which keeps out a sibling folder whose name merely starts
        // with this one's.
        patterns
            .entry(folder.authority())
            .or_default()
            .push(format!("{}*", escaped(&folder.key_prefix())));
    }
    let arn = |bucket: &str| format!("arn:{partition}:s3:::{bucket}");
    let objects = patterns
        .iter()
        .flat_map(|(bucket, keys)| keys.iter().map(move |key| format!("{}/{key}", arn(bucket))));
    let actions: &[&str] = match scope.access {
        Access::Read => &["s3:GetObject"],
        Access::ReadWrite => &[
            "s3:GetObject",
            "s3:PutObject",
            "s3:DeleteObject",
            "s3:AbortMultipartUpload",
            "s3:ListMultipartUploadParts",
        ],
    };

    // SeaweedFS checks a listing and the steps of a multipart upload against the object's ARN, so
    // the statement for objects has to allow those actions too.
    let seaweedfs_actions: &[&str] = match (target.is_seaweedfs, scope.access) {
        (false, _) => &[],
        (true, Access::Read) => &["s3:ListBucket"],
        (true, Access::ReadWrite) => &[
            "s3:ListBucket",
            "s3:CreateMultipartUpload",
            "s3:UploadPart",
            "s3:CompleteMultipartUpload",
        ],
    };

    // An upload with `s3.write.tags` needs this beside `s3:PutObject`.
    let tagging: &[&str] = match (extent, scope.access) {
        (Extent::Whole, Access::ReadWrite) => &["s3:PutObjectTagging"],
        _ => &[],
    };

    let mut statements = vec![allow(
        &[actions, seaweedfs_actions, tagging].concat(),
        objects.collect(),
        None,
    )];
    for (bucket, keys) in &patterns {
        statements.push(allow(
            &["s3:ListBucket"],
            json!(arn(bucket)),
            Some(json!({"StringLike": {"s3:prefix": keys}})),
        ));
    }
    if extent == Extent::Whole {
        statements.push(allow(
            &["s3:GetBucketLocation"],
            patterns.keys().map(|bucket| arn(bucket)).collect(),
            None,
        ));
    }
    statements.extend(kms_statement(target, partition, scope.access, extent));

    let json = json!({"Version": "2012-10-17", "Statement": statements}).to_string();
    let policy = escape_non_ascii(&json);
    if policy.len() > MAX_CHARACTERS {
        return Err(Error::InvalidSetting(format!(
            "The policy for this table's {} folders takes {} characters, \
             and STS allows {MAX_CHARACTERS}; \
             use remote signing for it, or fewer or shorter locations",
            scope.folders.len(),
            policy.len()
        )));
    }
    Ok(policy)
}

/// Rewrites every character outside ASCII as a JSON escape, because STS accepts only Latin-1.
fn escape_non_ascii(json: &str) -> String {
    let mut ascii = String::new();
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => ascii.push(char::from(byte)),
            _ => ascii.push_str(&format!("\\u{unit:04x}")),
        }
    }
    ascii
}

fn allow(actions: &[&str], resource: Value, condition: Option<Value>) -> Value {
    let mut statement = json!({"Effect": "Allow", "Action": actions, "Resource": resource});
    if let Some(condition) = condition {
        statement["Condition"] = condition;
    }
    statement
}

/// Returns the statement that lets a client use the bucket's KMS keys, or `None` if the settings
/// call for none.
fn kms_statement(
    target: &Target<'_>,
    partition: &str,
    access: Access,
    extent: Extent,
) -> Option<Value> {
    let Target { config, region, .. } = target;
    let mut keys: Vec<String> = config
        .current_kms_key
        .iter()
        .chain(config.allowed_kms_keys.iter().flatten())
        .cloned()
        .collect();
    keys.sort();
    keys.dedup();
    let covers_unnamed_keys = target.is_aws && extent == Extent::Whole;
    if config.kms_unavailable == Some(true) || (keys.is_empty() && !covers_unnamed_keys) {
        return None;
    }
    // A bucket may encrypt by default with a key that the settings do not name, so every key of the
    // role's account is allowed.
    if keys.is_empty() {
        let account = config.role_arn.as_ref()?.split(':').nth(4)?;
        keys.push(format!("arn:{partition}:kms:{region}:{account}:key/*"));
    }
    let actions: &[&str] = if access == Access::Read {
        &["kms:Decrypt"]
    } else {
        &["kms:Decrypt", "kms:GenerateDataKey"]
    };
    // On AWS, only S3 may use the keys on the client's behalf, so that the client cannot decrypt
    // other data with them.
    let condition = if target.is_aws {
        Some(json!({"StringLike": {"kms:ViaService": "s3.*.amazonaws.com*"}}))
    } else {
        None
    };
    Some(allow(actions, keys.into(), condition))
}

/// Returns the AWS partition for ARNs, from the role's ARN or else from the region. A role's
/// partition that is not one of AWS's is ignored, because compatible stores use `aws` for buckets
/// whatever their roles look like.
fn partition<'a>(config: &'a S3Config, region: &str) -> &'a str {
    let of_role = config
        .role_arn
        .as_ref()
        .and_then(|arn| arn.split(':').nth(1))
        .filter(|name| name.starts_with("aws"));
    of_role.unwrap_or(Partition::of_region(region).name)
}

/// Escapes the characters that a policy reads as wildcards or variables, so that they stand for
/// themselves.
fn escaped(text: &str) -> String {
    text.chars()
        .map(|c| {
            if "*?$".contains(c) {
                format!("${{{c}}}")
            } else {
                c.into()
            }
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Location;

    fn policy(config: Value, folders: &[&str], access: Access) -> Result<Value> {
        let scope = Scope::new(
            folders
                .iter()
                .map(|text| Location::parse(text).unwrap())
                .collect(),
            access,
            "p",
        )?;
        let target = Target {
            config: &serde_json::from_value(config).unwrap(),
            region: "eu-west-1",
            is_aws: true,
            is_seaweedfs: false,
        };
        let text = session_policy(&target, &scope, Extent::Whole)?;
        assert!(text.is_ascii());
        Ok(serde_json::from_str::<Value>(&text).unwrap()["Statement"].clone())
    }

    #[test]
    fn special_characters_stay_text_and_the_folder_ends_at_a_slash() {
        let statements = policy(json!({}), &["s3a://b/a*?${x}\"'é𝔫"], Access::Read).unwrap();
        let pattern = "a${*}${?}${$}{x}\"'é𝔫/*";
        assert_eq!(
            statements[0],
            allow(
                &["s3:GetObject"],
                json!([format!("arn:aws:s3:::b/{pattern}")]),
                None
            )
        );
        assert_eq!(
            statements[1]["Condition"]["StringLike"]["s3:prefix"],
            json!([pattern])
        );
    }

    /// Matches text against a pattern by IAM's rules. `*` and `?` are wildcards, `${c}` stands for
    /// the character `c`, and any other variable may stand for anything.
    fn reaches(pattern: &[char], text: &[char]) -> bool {
        let anything =
            |rest: &[char]| (0..=text.len()).any(|skipped| reaches(rest, &text[skipped..]));
        match (pattern, text) {
            (['$', '{', literal @ ('*' | '?' | '$'), '}', rest @ ..], _) => {
                text.first() == Some(literal) && reaches(rest, &text[1..])
            }
            (['$', '{', ..], _) => true,
            (['*', rest @ ..], _) => anything(rest),
            ([wanted, rest @ ..], [found, others @ ..]) => {
                (*wanted == '?' || wanted == found) && reaches(rest, others)
            }
            _ => pattern.is_empty() && text.is_empty(),
        }
    }

    #[test]
    fn a_policy_reaches_exactly_the_files_below_its_folder() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = || -> String {
            (0..random.usize(1..4))
                .filter_map(|_| random.choice(['a', '*', '?', '$', '{', '}', '"', '\\', 'é']))
                .collect()
        };
        for _ in 0..2000 {
            let folder = word();
            let other = word();
            let statements =
                policy(json!({}), &[&format!("s3://b/{folder}")], Access::Read).unwrap();
            for key in [
                format!("{folder}/{other}"),
                format!("{folder}{other}/f"),
                format!("{other}/f"),
                other,
            ] {
                let matches = |pattern: &Value, text: &str| {
                    let pattern: Vec<_> = pattern.as_str().unwrap().chars().collect();
                    let text: Vec<_> = text.chars().collect();
                    reaches(&pattern, &text)
                };
                let is_inside = key.starts_with(&format!("{folder}/"));
                assert_eq!(
                    matches(
                        &statements[0]["Resource"][0],
                        &format!("arn:aws:s3:::b/{key}")
                    ),
                    is_inside,
                    "{folder} {key}"
                );
                assert_eq!(
                    matches(
                        &statements[1]["Condition"]["StringLike"]["s3:prefix"][0],
                        &key
                    ),
                    is_inside,
                    "{folder} {key}"
                );
            }
        }
    }

    #[test]
    fn each_bucket_is_listed_only_under_its_own_prefixes() {
        let statements = policy(
            json!({}),
            &["s3://one/t", "s3://one/t/data", "s3://two/u"],
            Access::ReadWrite,
        )
        .unwrap();
        assert_eq!(
            statements[0]["Resource"],
            json!(["arn:aws:s3:::one/t/*", "arn:aws:s3:::two/u/*"])
        );
        assert_eq!(
            statements[2],
            allow(
                &["s3:ListBucket"],
                json!("arn:aws:s3:::two"),
                Some(json!({"StringLike": {"s3:prefix": ["u/*"]}}))
            )
        );
    }

    #[test]
    fn the_partition_and_kms_keys_follow_the_settings() {
        let role = "arn:aws-us-gov:iam::123:role/r";
        let statements = |extra: (&str, Value), access| {
            policy(
                json!({"roleArn": role, extra.0: extra.1}),
                &["s3://b/t"],
                access,
            )
            .unwrap()
        };
        let unnamed = statements(("kmsUnavailable", json!(false)), Access::Read);
        assert_eq!(unnamed[0]["Resource"], json!(["arn:aws-us-gov:s3:::b/t/*"]));
        assert_eq!(
            json!([unnamed[3]["Action"], unnamed[3]["Resource"]]),
            json!([["kms:Decrypt"], ["arn:aws-us-gov:kms:eu-west-1:123:key/*"]])
        );
        let named = statements(("currentKmsKey", json!("arn:k")), Access::ReadWrite);
        assert_eq!(
            json!([named[3]["Action"], named[3]["Resource"]]),
            json!([["kms:Decrypt", "kms:GenerateDataKey"], ["arn:k"]])
        );
        assert_eq!(
            statements(("kmsUnavailable", json!(true)), Access::Read)[3],
            Value::Null
        );
    }

    #[test]
    fn a_policy_that_sts_would_refuse_is_an_error_and_never_widened() {
        let folders: Vec<String> = (0..9)
            .map(|n| format!("s3://b/{n}{}", "x".repeat(100)))
            .collect();
        let refusal = policy(
            json!({}),
            &folders.iter().map(String::as_str).collect::<Vec<_>>(),
            Access::Read,
        )
        .unwrap_err();
        assert!(refusal.to_string().contains("2048"));
    }
}
