//! `nunatak roles`, which manages both kinds of role.
//!
//! A principal holds principal roles, a principal role holds catalog roles, and a catalog role
//! holds grants. The command works on principal roles, or with `--catalog` on that catalog's roles.

use clap::{Args, Subcommand};
use nunatak_api_spec::management::{
    CatalogRole, CatalogRoleRequest, PrincipalRole, PrincipalRoleRequest,
};
use nunatak_catalog::url_segment;
use nunatak_text::display;
use reqwest::Method;
use serde::Serialize;

use super::catalogs;
use crate::client::management_path;
use crate::error::Result;
use crate::output::{facts, table, text_if};
use crate::replies::{GrantSummary, StoredPrincipal, StoredRole};
use crate::reply::Reply;
use crate::session::{Session, SessionArgs};
use crate::{examples, requests};

#[derive(Args)]
#[command(after_help = examples(&[
    "roles create analysts",
    "roles assign analysts ana",
    "roles create readers --catalog lake",
    "roles assign readers analysts --catalog lake",
]))]
pub struct RolesArgs {
    /// This catalog's roles, which principal roles hold
    #[arg(long, global = true)]
    catalog: Option<String>,
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List them (the default)
    List,
    /// Show who has one, and what it gives
    Show(NameArgs),
    /// Create one
    Create(CreateArgs),
    /// Delete one
    Delete(NameArgs),
    /// Give a principal role to a principal, or a catalog role to a principal role
    Assign(AssignmentArgs),
    /// Take it away again
    Unassign(AssignmentArgs),
}

#[derive(Args)]
struct NameArgs {
    #[arg(id = "NAME")]
    name: String,
}

#[derive(Args)]
struct CreateArgs {
    #[arg(id = "NAME")]
    name: String,
    /// For OIDC users in the group of this name
    #[arg(long)]
    federated: bool,
}

#[derive(Args)]
struct AssignmentArgs {
    #[arg(id = "NAME")]
    name: String,
    #[arg(id = "HOLDER")]
    holder: String,
}

/// The kind of role that the command works on.
#[derive(Clone, Copy)]
enum RoleKind<'a> {
    Principal,
    Catalog { catalog: &'a str },
}

/// The body that creates or assigns a role of either kind.
#[derive(Serialize)]
#[serde(untagged)]
enum RoleRequest {
    Principal(PrincipalRoleRequest),
    Catalog(CatalogRoleRequest),
}

impl RoleKind<'_> {
    fn label(self) -> &'static str {
        match self {
            Self::Principal => "principal role",
            Self::Catalog { .. } => "catalog role",
        }
    }

    /// The path of all roles of this kind.
    fn roles_path(self) -> String {
        match self {
            Self::Principal => management_path(["principal-roles"]),
            Self::Catalog { catalog } => management_path(["catalogs", catalog, "catalog-roles"]),
        }
    }

    fn role_path(self, name: &str) -> String {
        format!("{}/{}", self.roles_path(), url_segment(name))
    }

    /// The path of the roles of this kind that `holder` has.
    fn held_roles_path(self, holder: &str) -> String {
        match self {
            Self::Principal => management_path(["principals", holder, "principal-roles"]),
            Self::Catalog { catalog } => {
                management_path(["principal-roles", holder, "catalog-roles", catalog])
            }
        }
    }

    /// `federated` has no meaning for a catalog role, and is ignored there.
    fn request(self, name: &str, federated: Option<bool>) -> RoleRequest {
        match self {
            Self::Principal => RoleRequest::Principal(requests::principal_role(name, federated)),
            Self::Catalog { .. } => RoleRequest::Catalog(requests::catalog_role(name)),
        }
    }
}

pub async fn run(args: RolesArgs) -> Result<()> {
    let session = args.session.log_in().await?;
    let kind = match &args.catalog {
        Some(catalog) => RoleKind::Catalog { catalog },
        None => RoleKind::Principal,
    };
    let label = kind.label();
    match args.action.unwrap_or(Action::List) {
        Action::List => list(&session, kind).await,
        Action::Show(NameArgs { name }) => match kind {
            RoleKind::Principal => show_principal_role(&session, &name).await,
            RoleKind::Catalog { .. } => show_catalog_role(&session, &kind.role_path(&name)).await,
        },
        Action::Create(CreateArgs { name, federated }) => {
            let body = kind.request(&name, Some(federated));
            let confirmation = format!("Created {label} {name}");
            session
                .change(Method::POST, &kind.roles_path(), &body, &confirmation)
                .await
        }
        Action::Delete(NameArgs { name }) => {
            let confirmation = format!("Deleted {label} {name}");
            session.delete(&kind.role_path(&name), &confirmation).await
        }
        Action::Assign(AssignmentArgs { name, holder }) => {
            let path = kind.held_roles_path(&holder);
            let body = kind.request(&name, None);
            let confirmation = format!("Gave {holder} the {label} {name}");
            session
                .change(Method::PUT, &path, &body, &confirmation)
                .await
        }
        Action::Unassign(AssignmentArgs { name, holder }) => {
            let path = format!("{}/{}", kind.held_roles_path(&holder), url_segment(&name));
            let confirmation = format!("Took the {label} {name} from {holder}");
            session.delete(&path, &confirmation).await
        }
    }
}

async fn list(session: &Session, kind: RoleKind<'_>) -> Result<()> {
    let roles: Vec<Reply<StoredRole>> = session.client.list(&kind.roles_path()).await?;
    let headings = ["name", "created (UTC)", ""];
    session.output.list(&roles, headings, |stored| {
        [
            stored.role.name.clone(),
            display::time(stored.create_timestamp),
            text_if(stored.role.federated == Some(true), "for OIDC users"),
        ]
    });
    Ok(())
}

/// What `roles show --catalog --json` prints.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CatalogRoleDetails {
    #[serde(flatten)]
    role: Reply<CatalogRole>,
    held_by: Vec<String>,
    grants: Vec<Reply<GrantSummary>>,
}

async fn show_catalog_role(session: &Session, path: &str) -> Result<()> {
    let client = &session.client;
    let role = client.get(path).await?;
    let holders_path = format!("{path}/principal-roles");
    let holders = client.list::<PrincipalRole>(&holders_path).await?;
    let details = CatalogRoleDetails {
        role,
        held_by: holders.iter().map(|role| role.name.clone()).collect(),
        grants: client.list(&format!("{path}/grants")).await?,
    };

    let head = facts([
        ("Name", details.role.name.clone()),
        ("Held by", details.held_by.join(", ")),
    ]);
    let grants = table(&details.grants, ["privilege", "on"], |grant| {
        [grant.privilege.to_string(), grant.object()]
    });
    session.output.show(&details, format!("{head}\n{grants}"));
    Ok(())
}

/// What `roles show --json` prints.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PrincipalRoleDetails {
    #[serde(flatten)]
    role: Reply<PrincipalRole>,
    principals: Vec<String>,
    catalog_roles: Vec<HeldCatalogRole>,
}

#[derive(Serialize)]
struct HeldCatalogRole {
    catalog: String,
    name: String,
}

async fn show_principal_role(session: &Session, name: &str) -> Result<()> {
    let client = &session.client;
    let path = RoleKind::Principal.role_path(name);
    let role = client.get(&path).await?;
    let holders_path = format!("{path}/principals");
    let holders = client.list::<StoredPrincipal>(&holders_path).await?;
    let principals = holders.iter().map(|holder| holder.principal.name.clone());

    // The API lists a principal role's catalog roles for one catalog at a time.
    let mut catalog_roles = Vec::new();
    for container in catalogs::unrouted(client).await? {
        let catalog = container.catalog.as_str();
        let held_path = RoleKind::Catalog { catalog }.held_roles_path(name);
        for held in client.list::<CatalogRole>(&held_path).await? {
            catalog_roles.push(HeldCatalogRole {
                catalog: catalog.to_owned(),
                name: held.name.clone(),
            });
        }
    }
    let details = PrincipalRoleDetails {
        role,
        principals: principals.collect(),
        catalog_roles,
    };

    let head = facts([
        ("Name", name.into()),
        ("Principals", details.principals.join(", ")),
    ]);
    let headings = ["catalog", "catalog role"];
    let held = table(&details.catalog_roles, headings, |held| {
        [held.catalog.clone(), held.name.clone()]
    });
    session.output.show(&details, format!("{head}\n{held}"));
    Ok(())
}
