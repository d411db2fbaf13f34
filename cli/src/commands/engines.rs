//! The parts of `nunatak principals` that mark a principal as a trusted engine.

use std::collections::BTreeSet;

use clap::Args;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{
    EngineTrust, OpaAddress, TRINO_CATALOG_PREFIX, TRINO_OPEN_CATALOGS, TRUSTED_ENGINE,
};
use nunatak_text::display::shell_word;
use reqwest::Method;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::client::management_path;
use crate::error::{CommandError, Result};
use crate::output::{optional, remark};
use crate::replies::StoredPrincipal;
use crate::session::Session;

/// Each of Trino's settings for an address, with the end of that address.
const OPA_ENDPOINTS: [(&str, &str); 4] = [
    ("opa.policy.uri", "allow"),
    ("opa.policy.batched-uri", "batch"),
    ("opa.policy.row-filters-uri", "row-filters"),
    ("opa.policy.batch-column-masking-uri", "column-masks"),
];

#[derive(Args)]
pub struct TrustArgs {
    #[arg(id = "NAME")]
    name: String,
    /// Also give it restricted tables' own files; set up Trino's access control first
    #[arg(long)]
    restrictions: bool,
    /// A catalog that has another name in Trino; repeat it for each, or leave it out to keep them
    #[arg(long = "trino-catalog", value_name = "TRINO_NAME=CATALOG", value_parser = mapping)]
    trino_catalogs: Vec<(String, String)>,
    /// A catalog of Trino's that is not served from here, in which everything is allowed; likewise
    #[arg(long = "open-catalog", value_name = "TRINO_NAME")]
    open_catalogs: Vec<String>,
}

fn mapping(text: &str) -> std::result::Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((theirs, ours)) if !theirs.is_empty() && !ours.is_empty() => {
            Ok((theirs.into(), ours.into()))
        }
        _ => Err("expected TRINO_NAME=CATALOG"),
    }
}

/// What a principal's properties say about it as an engine. It serializes as it is declared.
#[derive(Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EngineSettings {
    /// The name of an [`EngineTrust`], or of one that a newer server has.
    pub trusted_engine: Option<String>,
    /// The catalog here for each name in Trino.
    #[serde(skip_serializing_if = "StringMap::is_empty")]
    pub trino_catalogs: StringMap,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub trino_open_catalogs: BTreeSet<String>,
}

fn names_in(comma_list: &str) -> BTreeSet<String> {
    let names = comma_list.split(',').map(str::trim);
    let names = names.filter(|name| !name.is_empty());
    names.map(str::to_owned).collect()
}

impl EngineSettings {
    pub fn of(stored: &StoredPrincipal) -> Self {
        let mut settings = Self::default();
        for (key, value) in stored.principal.properties.iter().flatten() {
            if key == TRUSTED_ENGINE {
                settings.trusted_engine = Some(value.clone());
            } else if key == TRINO_OPEN_CATALOGS {
                settings.trino_open_catalogs = names_in(value);
            } else if let Some(name) = key.strip_prefix(TRINO_CATALOG_PREFIX) {
                settings.trino_catalogs.insert(name.into(), value.clone());
            }
        }
        settings
    }

    fn open_list(&self) -> String {
        Vec::from_iter(self.trino_open_catalogs.iter().map(String::as_str)).join(",")
    }

    /// The body that gives a principal these settings, and keeps its other properties.
    pub fn update_of(&self, stored: &StoredPrincipal) -> Value {
        let mut properties = stored.principal.properties.clone().unwrap_or_default();
        properties.retain(|key, _| {
            key != TRUSTED_ENGINE
                && key != TRINO_OPEN_CATALOGS
                && !key.starts_with(TRINO_CATALOG_PREFIX)
        });
        if let Some(trust) = &self.trusted_engine {
            properties.insert(TRUSTED_ENGINE.into(), trust.clone());
        }
        if !self.trino_open_catalogs.is_empty() {
            properties.insert(TRINO_OPEN_CATALOGS.into(), self.open_list());
        }
        for (theirs, ours) in &self.trino_catalogs {
            properties.insert(format!("{TRINO_CATALOG_PREFIX}{theirs}"), ours.clone());
        }
        json!({"currentEntityVersion": stored.entity_version, "properties": properties})
    }

    /// Each setting with its label. One that is not set has an empty text.
    pub fn facts(&self) -> [(&'static str, String); 3] {
        let mappings = self.trino_catalogs.iter();
        let mut mappings =
            Vec::from_iter(mappings.map(|(theirs, ours)| format!("{theirs}={ours}")));
        mappings.sort();
        [
            ("Trusted for", optional(&self.trusted_engine)),
            ("Trino's catalogs", mappings.join(", ")),
            ("Open catalogs", self.open_list()),
        ]
    }
}

pub async fn trust(session: &Session, args: TrustArgs) -> Result<()> {
    let name = &args.name;
    let path = management_path(["principals", name]);
    let stored: StoredPrincipal = session.client.get(&path).await?;
    let trust = if args.restrictions {
        EngineTrust::UsersAndRestrictions
    } else {
        EngineTrust::Users
    };
    let mut settings = EngineSettings::of(&stored);
    settings.trusted_engine = Some(trust.as_str().into());
    if !args.trino_catalogs.is_empty() {
        settings.trino_catalogs = args.trino_catalogs.into_iter().collect();
    }
    if !args.open_catalogs.is_empty() {
        settings.trino_open_catalogs = names_in(&args.open_catalogs.join(","));
    }
    let body = settings.update_of(&stored);
    let client = &session.client;
    client.send::<Value>(Method::PUT, &path, &body).await?;

    remark(&if args.restrictions {
        format!(
            "{name} is trusted to name its users and to apply restrictions. It now gets restricted \
             tables' own files, so without these settings Trino shows them whole."
        )
    } else {
        format!(
            "{name} is trusted to name its users, and those who are restricted get cleaned tables. \
             Once Trino runs with these settings, `nunatak principals trust {} --restrictions` \
             lets it apply restrictions itself.",
            shell_word(name)
        )
    });
    print_opa_settings(session, name, settings).await
}

pub async fn show_opa_settings(session: &Session, name: &str) -> Result<()> {
    let path = management_path(["principals", name]);
    let settings = EngineSettings::of(&session.client.get(&path).await?);
    if settings.trusted_engine.is_none() {
        return Err(CommandError::usage(format!(
            "{name} is no trusted engine; run `nunatak principals trust {}`",
            shell_word(name)
        )));
    }
    print_opa_settings(session, name, settings).await
}

/// What `principals trust --json` prints. It has no `Debug`, because the addresses hold a secret.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TrustedEngine {
    #[serde(flatten)]
    settings: EngineSettings,
    access_control_properties: Map<String, Value>,
}

/// Prints nothing but the file's text, so that it can be redirected into the file.
async fn print_opa_settings(session: &Session, name: &str, settings: EngineSettings) -> Result<()> {
    let path = management_path(["principals", name, "opa"]);
    let address: OpaAddress = session.client.get(&path).await?;
    let base = format!("{}{}", session.client.origin(), address.path);
    let mut properties = vec![("access-control.name", "opa".to_owned())];
    properties.extend(OPA_ENDPOINTS.map(|(key, end)| (key, format!("{base}/{end}"))));

    let mut text = "# Trino's etc/access-control.properties. The addresses hold a secret.\n\
                    # If Trino reaches the server under another name, change their start.\n"
        .to_owned();
    let mut engine = TrustedEngine {
        settings,
        access_control_properties: Map::new(),
    };
    for (key, value) in properties {
        text += &format!("{key}={value}\n");
        let as_json = &mut engine.access_control_properties;
        as_json.insert(key.into(), value.into());
    }
    session.output.show(&engine, text);
    Ok(())
}

pub async fn untrust(session: &Session, name: &str) -> Result<()> {
    let path = management_path(["principals", name]);
    let stored: StoredPrincipal = session.client.get(&path).await?;
    let body = EngineSettings::default().update_of(&stored);
    let confirmation = format!("{name} is not trusted as an engine");
    session
        .change(Method::PUT, &path, &body, &confirmation)
        .await
}
