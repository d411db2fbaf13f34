//! `nunatak principals` and `nunatak roles`.

use clap::Command;
use reqwest::Method;
use serde_json::{Value, json};

use super::call::{Call, option, switch, verb};
use super::client::managed;
use super::output::{cell, facts, field, table, time};
use super::{Failure, catalogs, documented, grants};
use crate::present::overview::items;

const NAME: &str = "NAME";
const HOLDER: &str = "HOLDER";
const CATALOG: &str = "catalog";
const FEDERATED: &str = "federated";

pub fn principals_command() -> Command {
    documented(
        "principals",
        "Manage those who can log in",
        &[
            "principals",
            "principals create ana",
            "principals reset ana --json",
        ],
    )
    .subcommands([
        verb("list", "List them (the default)", &[]),
        verb("show", "Show one, with its roles", &[NAME]),
        verb("create", "Create one, and print its credential", &[NAME]),
        verb(
            "reset",
            "Give one a new secret, and end its tokens",
            &[NAME],
        ),
        verb("delete", "Delete one", &[NAME]),
    ])
}

pub fn roles_command() -> Command {
    let examples = [
        "roles create analysts",
        "roles assign analysts ana",
        "roles create readers --catalog lake",
        "roles assign readers analysts --catalog lake",
    ];
    documented(
        "roles",
        "Manage principal roles, or with --catalog a catalog's roles",
        &examples,
    )
    .arg(
        option(
            CATALOG,
            "CATALOG",
            "This catalog's roles, which principal roles hold",
        )
        .global(true),
    )
    .subcommands([
        verb("list", "List them (the default)", &[]),
        verb("show", "Show who has one, and what it gives", &[NAME]),
        verb("create", "Create one", &[NAME]).arg(switch(
            FEDERATED,
            "For OIDC users in the group of this name",
        )),
        verb("delete", "Delete one", &[NAME]),
        verb(
            "assign",
            "Give a principal role to a principal, or a catalog role to a principal role",
            &[NAME, HOLDER],
        ),
        verb("unassign", "Take it away again", &[NAME, HOLDER]),
    ])
}

async fn names(call: &Call<'_>, path: &str, key: &str) -> Result<Value, Failure> {
    Ok(items(&call.client.require(path).await?[key])
        .map(|one| one["name"].clone())
        .collect())
}

pub async fn principals(call: &Call<'_>) -> Result<(), Failure> {
    let name = call.text(NAME);
    let all = managed(["principals"]);
    let path = managed(["principals", name]);
    let created = time("createTimestamp");
    match call.verb {
        "create" | "reset" => {
            let reply = match call.verb {
                "create" => {
                    call.client
                        .change(Method::POST, &all, &json!({"principal": {"name": name}}))
                        .await?
                }
                _ => {
                    call.client
                        .change(Method::POST, &format!("{path}/reset"), &json!({}))
                        .await?
                }
            };
            let [client_id, secret] =
                ["clientId", "clientSecret"].map(|key| cell(&reply["credentials"][key]));
            call.output.show(
                &reply,
                format!("The credential of {name}, shown only this once: {client_id}:{secret}"),
            );
        }
        "delete" => {
            call.change(
                Method::DELETE,
                &path,
                Value::Null,
                format!("Deleted principal {name}"),
            )
            .await?
        }
        "show" => {
            let mut principal = call.client.require(&path).await?;
            principal["roles"] = names(call, &format!("{path}/principal-roles"), "roles").await?;
            let lines = [
                ("Client id", cell(&principal["clientId"])),
                ("Created (UTC)", created(&principal)),
                ("Roles", cell(&principal["roles"])),
            ];
            call.output.show(&principal, facts(lines));
        }
        _ => {
            let columns = [
                ("name", &field("name") as _),
                ("client id", &field("clientId") as _),
                ("created (UTC)", &created as _),
            ];
            call.output
                .list(&call.client.require(&all).await?["principals"], &columns);
        }
    }
    Ok(())
}

pub async fn roles(call: &Call<'_>) -> Result<(), Failure> {
    let name = call.text(NAME);
    let holder = call.text(HOLDER);
    let catalog = call.optional(CATALOG);
    let (kind, key, all, held) = match catalog {
        Some(catalog) => (
            "catalog role",
            "catalogRole",
            managed(["catalogs", catalog, "catalog-roles"]),
            managed(["principal-roles", holder, "catalog-roles", catalog]),
        ),
        None => (
            "principal role",
            "principalRole",
            managed(["principal-roles"]),
            managed(["principals", holder, "principal-roles"]),
        ),
    };
    let among = |collection: &str| format!("{collection}/{}", nunatak_catalog::url_segment(name));
    match call.verb {
        "create" => {
            let role =
                json!({key: {"name": name, "federated": call.arguments.get_flag(FEDERATED)}});
            call.change(Method::POST, &all, role, format!("Created {kind} {name}"))
                .await
        }
        "delete" => {
            call.change(
                Method::DELETE,
                &among(&all),
                Value::Null,
                format!("Deleted {kind} {name}"),
            )
            .await
        }
        "assign" => {
            call.change(
                Method::PUT,
                &held,
                json!({key: {"name": name}}),
                format!("Gave {holder} the {kind} {name}"),
            )
            .await
        }
        "unassign" => {
            call.change(
                Method::DELETE,
                &among(&held),
                Value::Null,
                format!("Took the {kind} {name} from {holder}"),
            )
            .await
        }
        "show" if catalog.is_some() => show_catalog_role(call, &among(&all)).await,
        "show" => show_principal_role(call, name).await,
        _ => {
            let note = |role: &Value| {
                if role["federated"] == true {
                    "for OIDC users".into()
                } else {
                    String::new()
                }
            };
            call.output.list(
                &call.client.require(&all).await?["roles"],
                &[
                    ("name", &field("name")),
                    ("created (UTC)", &time("createTimestamp")),
                    ("", &note),
                ],
            );
            Ok(())
        }
    }
}

async fn show_catalog_role(call: &Call<'_>, path: &str) -> Result<(), Failure> {
    let mut role = call.client.require(path).await?;
    role["heldBy"] = names(call, &format!("{path}/principal-roles"), "roles").await?;
    role["grants"] = call.client.require(&format!("{path}/grants")).await?["grants"].take();
    let granted = table(
        &role["grants"],
        &[
            ("privilege", &field("privilege")),
            ("on", &grants::granted_on),
        ],
    );
    call.output.show(
        &role,
        facts([
            ("Name", cell(&role["name"])),
            ("Held by", cell(&role["heldBy"])),
        ]) + "\n"
            + &granted,
    );
    Ok(())
}

async fn show_principal_role(call: &Call<'_>, name: &str) -> Result<(), Failure> {
    let mut role = call
        .client
        .require(&managed(["principal-roles", name]))
        .await?;
    let mut held = Vec::new();
    role["principals"] = names(
        call,
        &managed(["principal-roles", name, "principals"]),
        "principals",
    )
    .await?;
    for container in catalogs::unrouted(call).await? {
        let catalog = container.catalog.as_str();
        let roles = names(
            call,
            &managed(["principal-roles", name, "catalog-roles", catalog]),
            "roles",
        )
        .await?;
        held.extend(items(&roles).map(|role| json!({"catalog": catalog, "name": role})));
    }
    role["catalogRoles"] = held.into();
    let holds = table(
        &role["catalogRoles"],
        &[
            ("catalog", &field("catalog")),
            ("catalog role", &field("name")),
        ],
    );
    call.output.show(
        &role,
        facts([
            ("Name", name.into()),
            ("Principals", cell(&role["principals"])),
        ]) + "\n"
            + &holds,
    );
    Ok(())
}
