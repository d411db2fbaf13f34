//! `nunatak grants`.

use clap::builder::PossibleValuesParser;
use clap::{Arg, Command};
use nunatak_api_spec::management::{Grant, GrantObject, Privilege};
use nunatak_catalog::url_segment;
use reqwest::Method;
use serde_json::{Value, json};

use super::call::{Call, option, switch, verb};
use super::client::managed;
use super::exit::usage;
use super::full_name::{Container, FullName, Named};
use super::output::{cell, dotted, field};
use super::{Failure, documented};

const OBJECT: &str = "OBJECT";
const PRIVILEGE: &str = "PRIVILEGE";
const ROLE: &str = "role";
const PRINCIPAL: &str = "principal";
const NAMESPACE: &str = "namespace";
const CASCADE: &str = "cascade";

pub fn command() -> Command {
    let examples = [
        "grants list lake.shop.orders",
        "grants list lake.shop --principal ana",
        "grants add TABLE_READ_DATA lake.shop --role readers",
    ];
    let object = || {
        let help = "A catalog, a namespace, a table or a view, such as lake.shop";
        [
            Arg::new(OBJECT).required(true).help(help),
            switch(
                NAMESPACE,
                "It is a namespace, even if a table has the same name",
            ),
        ]
    };
    let changing = |name, about| {
        let names = PossibleValuesParser::new(Privilege::ALL.iter().map(ToString::to_string));
        let privilege = Arg::new(PRIVILEGE)
            .required(true)
            .ignore_case(true)
            .hide_possible_values(true)
            .value_parser(names);
        verb(name, about, &[])
            .arg(privilege.help("Such as TABLE_READ_DATA"))
            .args(object())
            .arg(option(ROLE, "ROLE", "The catalog role").required(true))
    };
    documented("grants", "List, add and revoke grants", &examples)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands([
            verb("list", "List the grants that reach an object", &[])
                .args(object())
                .arg(option(
                    PRINCIPAL,
                    "NAME",
                    "What this principal may do, and why",
                )),
            changing("add", "Grant a privilege to a catalog role"),
            changing("revoke", "Revoke one")
                .arg(switch(CASCADE, "Also on everything inside the object")),
        ])
}

pub fn granted_on(grant: &Value) -> String {
    let name = ["tableName", "viewName", "policyName"]
        .iter()
        .find_map(|key| grant.get(key))
        .unwrap_or(&Value::Null);
    format!(
        "{} {}",
        cell(&grant["type"]),
        dotted(&grant["namespace"], name)
    )
    .trim_end()
    .to_owned()
}

pub async fn run(call: &Call<'_>) -> Result<(), Failure> {
    let text = call.text(OBJECT);
    let named = if call.arguments.get_flag(NAMESPACE) {
        Named::Container(Container::parse(text)?)
    } else {
        Named::find(&call.client, text).await?
    };
    let (catalog, query, object) = match named {
        Named::Container(container) => {
            let object = container
                .namespace
                .as_ref()
                .map_or(GrantObject::Catalog, |name| GrantObject::Namespace {
                    namespace: name.to_vec(),
                });
            (
                container.catalog.clone(),
                format!("namespace={}", container.encoded_namespace()),
                object,
            )
        }
        Named::Tabular(kind, FullName { catalog, name }) => {
            let [namespace, own] = [name.namespace.path(), name.name.as_str()].map(url_segment);
            (
                catalog,
                format!("namespace={namespace}&{}={own}", kind.as_granted().as_str()),
                name.as_granted(kind),
            )
        }
    };
    if call.verb == "list" {
        return list(call, catalog.as_str(), &query).await;
    }
    let privilege = Privilege::from_name(&call.text(PRIVILEGE).to_uppercase())
        .ok_or_else(|| usage("unknown privilege"))?;
    let role = call.text(ROLE);
    let body = json!({"grant": Grant { object, privilege }});
    let path = managed([
        "catalogs",
        catalog.as_str(),
        "catalog-roles",
        role,
        "grants",
    ]);
    let what = format!("{privilege} on {}", granted_on(&body["grant"]));
    match call.verb {
        "add" => {
            call.change(
                Method::PUT,
                &path,
                body,
                format!("Granted {what} to {role}"),
            )
            .await
        }
        _ => {
            call.change(
                Method::POST,
                &format!("{path}?cascade={}", call.arguments.get_flag(CASCADE)),
                body,
                format!("Revoked {what} from {role}"),
            )
            .await
        }
    }
}

async fn list(call: &Call<'_>, catalog: &str, query: &str) -> Result<(), Failure> {
    let privilege = |held: &Value| cell(&held["grant"]["privilege"]);
    let on = |held: &Value| granted_on(&held["grant"]);
    let Some(principal) = call.optional(PRINCIPAL) else {
        let reply = call
            .client
            .require(&format!(
                "{}?{query}",
                managed(["catalogs", catalog, "grants"])
            ))
            .await?;
        let [role, holders, principals] =
            ["catalogRole", "principalRoles", "principals"].map(field);
        call.output.list(
            &reply["grants"],
            &[
                ("privilege", &privilege),
                ("on", &on),
                ("catalog role", &role),
                ("held by", &holders),
                ("principals", &principals),
            ],
        );
        return Ok(());
    };
    let reply = call
        .client
        .require(&format!(
            "{}?{query}&principal={}",
            managed(["catalogs", catalog, "access"]),
            url_segment(principal)
        ))
        .await?;
    let through = |one: &Value| {
        format!(
            "{}: {} on {}",
            cell(&one["via"][0]["principalRole"]),
            privilege(&one["via"][0]),
            on(&one["via"][0])
        )
    };
    call.output.list(
        &reply["privileges"],
        &[("privilege", &field("privilege")), ("through", &through)],
    );
    Ok(())
}
