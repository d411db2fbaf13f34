//! The profiles of the services that a connection can name in `preset`.

use nunatak_api_spec::management::{AuthenticationType, ConnectionConfigInfo};
use nunatak_catalog::{Kind, Operation, Purge, Result};
use nunatak_storage::{TableBucket, aws_endpoint};

use super::{Profile, root_of};
use crate::Settings;
use crate::glue::S3_TABLES_CATALOG;
use crate::settings::invalid;

const ALL_ROLES: &str = "PRINCIPAL_ROLE:ALL";
const SNOWFLAKE_PATH: &str = "/polaris/api/catalog";
const BIGLAKE: &str = "https://biglake.googleapis.com";

type Preset = fn(&Settings<'_>) -> Result<Profile>;

/// Each preset, with the names that it goes by. The first name is the one that errors list.
const PRESETS: [(&[&str], Preset); 8] = [
    (&["POLARIS"], |settings| polaris(settings, "/api/catalog")),
    (&["SNOWFLAKE_OPEN_CATALOG", "OPEN_CATALOG"], |settings| {
        polaris(settings, SNOWFLAKE_PATH)
    }),
    (&["SNOWFLAKE_HORIZON", "HORIZON"], horizon),
    (&["S3_TABLES"], s3_tables),
    (&["GLUE", "GLUE_REST"], glue),
    (&["BIGLAKE"], biglake),
    (&["LAKEKEEPER"], lakekeeper),
    (&["NESSIE"], |settings| {
        Ok(Profile {
            routes_below: Some("/iceberg"),
            owns_files: true,
            ..at(settings, None, "/iceberg")?
        })
    }),
];

/// Whether the connection names this preset, in any case and with any separators.
fn is_named(config: &ConnectionConfigInfo, name: &str) -> bool {
    let letters = |text: &str| text.replace(['-', '_', ' '], "").to_ascii_uppercase();
    config
        .target
        .preset
        .as_deref()
        .is_some_and(|given| letters(given) == letters(name))
}

pub(super) fn ignores_case(config: &ConnectionConfigInfo) -> bool {
    ["LAKEKEEPER", "S3_TABLES", "GLUE", "GLUE_REST"]
        .iter()
        .any(|name| is_named(config, name))
}

/// The profile of the connection's preset, or a plain one if it names none.
pub(super) fn profile(settings: &Settings<'_>) -> Result<Profile> {
    let Some(given) = &settings.config.target.preset else {
        return at(settings, None, "");
    };
    let preset = PRESETS
        .iter()
        .find(|(names, _)| names.iter().any(|name| is_named(settings.config, name)));
    let (_, preset) = preset.ok_or_else(|| {
        let known: Vec<_> = PRESETS
            .iter()
            .filter_map(|(names, _)| names.first().copied())
            .collect();
        invalid(format!(
            "There is no preset {given}; use one of {}",
            known.join(", ")
        ))
    })?;
    Ok(Profile {
        guards_locations: true,
        ..preset(settings)?
    })
}

/// The plain profile of a service at the connection's `uri`, or else at `usual_origin`. `path` is
/// added to an address that has no path of its own.
fn at(settings: &Settings<'_>, usual_origin: Option<String>, path: &str) -> Result<Profile> {
    let target = &settings.config.target;
    let mut root = root_of(settings, target.uri.as_ref().or(usual_origin.as_ref()))?;
    if root.matches('/').count() == 2 {
        root.push_str(path);
    }
    let warehouse = target
        .remote_catalog_name
        .clone()
        .or_else(|| target.warehouse.clone());
    Ok(Profile {
        roots: vec![root],
        warehouse,
        ..Profile::default()
    })
}

/// Requires the profile to name a warehouse. `meaning` tells the administrator what that is here.
fn with_warehouse(settings: &Settings<'_>, profile: Profile, meaning: &str) -> Result<Profile> {
    settings.required(
        &format!("remoteCatalogName: {meaning}"),
        profile.warehouse.as_ref(),
    )?;
    Ok(profile)
}

fn polaris(settings: &Settings<'_>, path: &str) -> Result<Profile> {
    let profile = Profile {
        scope: Some(ALL_ROLES),
        ..at(settings, None, path)?
    };
    with_warehouse(settings, profile, "the catalog's name")
}

fn horizon(settings: &Settings<'_>) -> Result<Profile> {
    if settings.authentication_type() == AuthenticationType::OAuth {
        settings.required(
            "scopes: session:role:<ROLE>",
            settings.login().scopes.iter().flatten().next(),
        )?;
    }
    // Snowflake deletes a dropped table's files once its retention period has ended.
    let service = at(settings, None, SNOWFLAKE_PATH)?;
    let profile = Profile {
        owns_files: true,
        only_drop: Some(Purge::DeleteFiles),
        ..service
    };
    with_warehouse(settings, profile, "the database")
}

fn lakekeeper(settings: &Settings<'_>) -> Result<Profile> {
    if settings.authentication_type() == AuthenticationType::OAuth {
        settings.required(
            "tokenUri: Lakekeeper issues no tokens itself",
            settings.login().token_uri.as_ref(),
        )?;
    }
    at(settings, None, "/catalog")
}

/// What the Iceberg endpoints of S3 Tables and of Glue have in common.
fn on_aws(
    settings: &Settings<'_>,
    service: &'static str,
    implied_region: Option<&str>,
) -> Result<Profile> {
    let region = settings.aws_region(implied_region)?;
    Ok(Profile {
        lacks: Operation::on(Kind::View)
            .into_iter()
            .chain([Operation::CommitTransaction])
            .collect(),
        lacks_staged_create: true,
        owns_files: true,
        is_flat: true,
        signing: Some((service, region.clone())),
        ..at(
            settings,
            Some(aws_endpoint(service, &region)?.into()),
            "/iceberg",
        )?
    })
}

fn s3_tables(settings: &Settings<'_>) -> Result<Profile> {
    let target = &settings.config.target;
    let arn = target
        .remote_catalog_name
        .as_deref()
        .or(target.warehouse.as_deref())
        .unwrap_or_default();
    let ["arn", _, "s3tables", region, _, _] = arn.split(':').collect::<Vec<_>>()[..] else {
        return Err(invalid(
            "remoteCatalogName must be the table bucket's ARN, \
             arn:aws:s3tables:<region>:<account>:bucket/<name>",
        ));
    };
    let identity = settings.aws_identity(&settings.aws_region(Some(region))?)?;
    let lifetime = settings.environment.credential_lifetime;
    Ok(Profile {
        only_drop: Some(Purge::DeleteFiles),
        table_bucket: Some(TableBucket::new(arn.trim(), identity, lifetime)?),
        ..on_aws(settings, "s3tables", Some(region))?
    })
}

fn glue(settings: &Settings<'_>) -> Result<Profile> {
    let mut profile = on_aws(settings, "glue", None)?;
    profile.warehouse = profile
        .warehouse
        .or_else(|| settings.config.target.catalog_id.clone());
    let is_table_bucket = profile
        .warehouse
        .as_ref()
        .is_some_and(|warehouse| warehouse.contains(S3_TABLES_CATALOG));
    if is_table_bucket {
        profile.only_drop = Some(Purge::DeleteFiles);
    } else {
        profile.only_drop = Some(Purge::KeepFiles);
        profile.needs_location = true;
        profile.lacks.push(Operation::Rename(Kind::Table));
    }
    Ok(profile)
}

fn biglake(settings: &Settings<'_>) -> Result<Profile> {
    let service = at(settings, Some(BIGLAKE.into()), "/iceberg/v1/restcatalog")?;
    let profile = Profile {
        is_google: true,
        owns_files: true,
        vends_on_request_only: true,
        ..service
    };
    with_warehouse(settings, profile, "gs://<bucket> or bq://projects/<id>")
}

/// Whether an address is BigLake's. That is the one address to which the server sends its own
/// Google token without the operator having listed it.
pub(super) fn is_googles(root: &str) -> bool {
    root.strip_prefix(BIGLAKE)
        .is_some_and(|path| path.is_empty() || path.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::with_settings;

    const HOST: &str = "https://catalog.invalid";

    fn profile_of(mut connection: Value) -> Result<Profile> {
        connection["connectionType"] = "ICEBERG_REST".into();
        with_settings(connection, profile)
    }

    #[test]
    fn a_presets_path_is_added_only_to_an_address_that_has_none() {
        for (preset, given, path) in [
            (None, "/v1/", ""),
            (Some("POLARIS"), "", "/api/catalog"),
            (Some("POLARIS"), "/own/v1", "/own"),
            (Some("snowflake-open-catalog"), "/", "/polaris/api/catalog"),
            (Some("Horizon"), "", "/polaris/api/catalog"),
            (Some("LAKEKEEPER"), "", "/catalog"),
            (Some("NESSIE"), "", "/iceberg"),
            (Some("BIGLAKE"), "", "/iceberg/v1/restcatalog"),
        ] {
            let uri = format!("{HOST}{given}");
            let profile =
                profile_of(json!({"preset": preset, "uri": uri, "warehouse": "w"})).unwrap();
            assert_eq!(profile.roots, [format!("{HOST}{path}")], "{preset:?}");
            assert_eq!(profile.warehouse.as_deref(), Some("w"));
            assert_eq!(profile.guards_locations, preset.is_some());
        }
    }

    #[test]
    fn s3_tables_signs_for_the_arns_region_and_drops_only_with_purge() {
        let arn = "arn:aws:s3tables:eu-north-1:123456789012:bucket/b";
        let connection = json!({"preset": "S3_TABLES", "uri": HOST, "remoteCatalogName": arn});
        let profile = profile_of(connection).unwrap();
        assert_eq!(profile.signing, Some(("s3tables", "eu-north-1".into())));
        assert_eq!(profile.only_drop, Some(Purge::DeleteFiles));
        assert!(profile.is_flat && profile.lacks_staged_create && profile.owns_files);
        assert!(profile.lacks.contains(&Operation::List(Kind::View)));
    }

    #[test]
    fn glue_purges_and_renames_only_in_a_table_bucket() {
        for (id, only_drop, renames) in [
            ("123456789012", Purge::KeepFiles, false),
            ("123456789012:s3tablescatalog/b", Purge::DeleteFiles, true),
        ] {
            let connection =
                json!({"preset": "GLUE", "uri": HOST, "region": "us-west-2", "catalogId": id});
            let profile = profile_of(connection).unwrap();
            assert_eq!(profile.warehouse.as_deref(), Some(id));
            assert_eq!(profile.only_drop, Some(only_drop));
            assert_eq!(
                !profile.lacks.contains(&Operation::Rename(Kind::Table)),
                renames
            );
        }
    }

    #[test]
    fn a_preset_says_what_it_still_needs() {
        for (preset, words) in [
            ("POLARIS", "the catalog's name"),
            ("HORIZON", "session:role:<ROLE>"),
            ("LAKEKEEPER", "issues no tokens itself"),
            ("S3_TABLES", "the table bucket's ARN"),
            ("BIGLAKE", "gs://<bucket>"),
        ] {
            let login = json!({"authenticationType": "OAUTH"});
            let connection =
                json!({"preset": preset, "uri": HOST, "authenticationParameters": login});
            let error = profile_of(connection).err().unwrap();
            assert!(error.message.contains(words), "{preset}: {error}");
        }
    }

    #[test]
    fn a_host_that_only_starts_like_googles_is_not_googles() {
        assert!(is_googles(&format!("{BIGLAKE}/iceberg")));
        assert!(!is_googles(&format!("{BIGLAKE}.invalid/iceberg")));
    }
}
