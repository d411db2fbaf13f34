//! `nunatak grants`, which lists, adds and revokes privileges and presets.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use nunatak_api_spec::management::{
    Grant, GrantObject, GrantRequest, OwnRoleRequest, Preset, PrincipalRole, Privilege,
};
use nunatak_catalog::{Name, url_segment};
use reqwest::Method;
use serde_json::Value;

use crate::client::{Client, management_path};
use crate::error::{CommandError, Result};
use crate::examples;
use crate::full_name::{Container, FullName, Named};
use crate::replies::{EffectivePrivilege, GrantSummary, HeldGrant};
use crate::session::{Session, SessionArgs};

#[derive(Args)]
#[command(after_help = examples(&[
    "grants list lake.shop.orders",
    "grants list lake.shop --principal ana",
    "grants add writer lake.shop --principal ana",
    "grants add TABLE_READ_DATA lake.shop --role readers",
]))]
pub struct GrantsArgs {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List the grants that reach an object
    List(ListArgs),
    /// Grant a preset or a privilege
    Add(GrantArgs),
    /// Revoke one
    Revoke(RevokeArgs),
}

#[derive(Args)]
struct ObjectArgs {
    /// A catalog, a namespace, a table or a view, such as lake.shop
    #[arg(id = "OBJECT")]
    name: String,
    /// It is a namespace, even if a table has the same name
    #[arg(long = "namespace")]
    is_namespace: bool,
}

#[derive(Args)]
struct ListArgs {
    #[command(flatten)]
    object: ObjectArgs,
    /// What this principal may do, and why
    #[arg(long, value_name = "NAME")]
    principal: Option<String>,
}

#[derive(Args)]
struct GrantArgs {
    /// The preset reader, writer or owner, or a privilege such as TABLE_READ_DATA
    #[arg(
        id = "PRIVILEGE",
        value_parser = access_parser(),
        ignore_case = true,
        hide_possible_values = true
    )]
    access: Access,
    #[command(flatten)]
    object: ObjectArgs,
    #[command(flatten)]
    grantee: Grantee,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Grantee {
    /// The catalog role
    #[arg(long)]
    role: Option<String>,
    /// A principal, through roles that only it holds
    #[arg(long, value_name = "NAME")]
    principal: Option<String>,
    /// A principal role, through a catalog role of the same name
    #[arg(long, value_name = "NAME")]
    principal_role: Option<String>,
}

impl Grantee {
    /// Who needs a catalog role of its own, unless the command names the catalog role.
    fn holder(&self) -> Option<OwnRoleRequest> {
        let principal = self.principal.clone().map(OwnRoleRequest::Principal);
        principal.or(self
            .principal_role
            .clone()
            .map(OwnRoleRequest::PrincipalRole))
    }

    fn catalog_role(&self) -> String {
        match self.holder() {
            Some(holder) => holder.role_name(),
            None => self.name().to_owned(),
        }
    }

    fn name(&self) -> &str {
        let options = [&self.role, &self.principal, &self.principal_role];
        options
            .into_iter()
            .flatten()
            .next()
            .map_or("", String::as_str)
    }
}

/// What is granted or revoked.
#[derive(Clone, Copy)]
enum Access {
    Preset(Preset),
    Privilege(Privilege),
}

#[derive(Args)]
struct RevokeArgs {
    #[command(flatten)]
    grant: GrantArgs,
    /// Also on everything inside the object
    #[arg(long)]
    cascade: bool,
}

fn access_parser() -> impl TypedValueParser<Value = Access> {
    let presets = Preset::ALL.iter().map(ToString::to_string);
    let privileges = Privilege::ALL.iter().map(ToString::to_string);
    PossibleValuesParser::new(presets.chain(privileges)).try_map(|name| {
        let privilege = || Privilege::from_name(&name.to_uppercase()).map(Access::Privilege);
        let preset = Preset::from_name(&name).map(Access::Preset);
        preset.or_else(privilege).ok_or("unknown privilege")
    })
}

pub async fn run(args: GrantsArgs) -> Result<()> {
    let session = args.session.log_in().await?;
    match args.action {
        Action::List(args) => {
            let target = Target::resolve(&session.client, &args.object).await?;
            match &args.principal {
                Some(principal) => list_access(&session, &target, principal).await,
                None => list_grants(&session, &target).await,
            }
        }
        Action::Add(args) => add(&session, &args).await,
        Action::Revoke(args) => revoke(&session, &args).await,
    }
}

async fn add(session: &Session, args: &GrantArgs) -> Result<()> {
    let client = &session.client;
    let change = GrantChange::prepare(client, args).await?;
    if let Some(holder) = args.grantee.holder() {
        let path = management_path(["catalogs", change.catalog.as_str(), "own-role"]);
        client.send::<Value>(Method::POST, &path, &holder).await?;
    }
    for grant in change.grants {
        let body = GrantRequest { grant };
        client.send::<()>(Method::PUT, &change.path, &body).await?;
    }
    let grantee = args.grantee.name();
    session.confirm(&format!("Granted {} to {grantee}", change.description));
    Ok(())
}

/// A preset is revoked only as a whole. Otherwise revoking `reader` from a writer would take the one
/// privilege that they share, and seem to have worked.
async fn revoke(session: &Session, RevokeArgs { grant, cascade }: &RevokeArgs) -> Result<()> {
    let client = &session.client;
    let grantee = grant.grantee.name();
    let mut change = GrantChange::prepare(client, grant).await?;
    if grant.grantee.holder().is_some() {
        check_is_own_role(client, &change.catalog, &grant.grantee).await?;
    }
    if let Access::Preset(preset) = grant.access {
        if *cascade {
            return Err(CommandError::usage(
                "--cascade takes one privilege, and no preset",
            ));
        }
        let held = client.list::<GrantSummary>(&change.path).await?;
        let held: Vec<String> = held.iter().map(|grant| describe(grant)).collect();
        let is_held = |grant: &Grant| held.contains(&describe(&grant.clone().into()));
        if !change.grants.iter().all(is_held) {
            return Err(CommandError::usage(format!(
                "{grantee} has not been granted {}; `nunatak grants list` shows what it has",
                change.description
            )));
        }
        let others = Preset::ALL.iter().filter(|other| **other != preset);
        for other in others {
            if other.grants(&change.namespace).iter().all(is_held) {
                let needed = other.privileges();
                change
                    .grants
                    .retain(|grant| !needed.contains(&grant.privilege));
            }
        }
    }
    let path = format!("{}?cascade={cascade}", change.path);
    for grant in change.grants {
        let body = GrantRequest { grant };
        client.send::<()>(Method::POST, &path, &body).await?;
    }
    session.confirm(&format!("Revoked {} from {grantee}", change.description));
    Ok(())
}

/// Fails if others hold the catalog role that has the grantee's name, since they would lose access.
async fn check_is_own_role(client: &Client, catalog: &Name, grantee: &Grantee) -> Result<()> {
    let role = grantee.catalog_role();
    let path = management_path([
        "catalogs",
        catalog.as_str(),
        "catalog-roles",
        &role,
        "principal-roles",
    ]);
    let holders = client.list::<PrincipalRole>(&path).await?;
    if holders.iter().all(|holder| holder.name == role) {
        return Ok(());
    }
    Err(CommandError::usage(format!(
        "catalog role {role} is not held by {} alone; to revoke from all its holders, give --role",
        grantee.name()
    )))
}

/// The object that the command is about, in the two forms that the API takes.
struct Target {
    catalog: Name,
    /// The object as the query of a listing.
    query: String,
    /// The object as part of a grant.
    object: GrantObject,
}

impl Target {
    async fn resolve(client: &Client, args: &ObjectArgs) -> Result<Self> {
        let named = if args.is_namespace {
            Named::Container(Container::parse(&args.name)?)
        } else {
            Named::resolve(client, &args.name).await?
        };
        match named {
            Named::Container(container) => {
                let object = match &container.namespace {
                    Some(namespace) => GrantObject::Namespace {
                        namespace: namespace.to_vec(),
                    },
                    None => GrantObject::Catalog,
                };
                Ok(Self {
                    query: format!("namespace={}", container.encoded_namespace()),
                    catalog: container.catalog,
                    object,
                })
            }
            Named::Tabular(kind, FullName { catalog, name }) => {
                let query = format!(
                    "namespace={}&{}={}",
                    url_segment(name.namespace.path()),
                    kind.as_granted().as_str(),
                    url_segment(name.name.as_str())
                );
                Ok(Self {
                    catalog,
                    query,
                    object: name.as_granted(kind),
                })
            }
        }
    }

    /// The path and query of a listing about this object.
    fn listing_path(&self, listing: &str) -> String {
        let path = management_path(["catalogs", self.catalog.as_str(), listing]);
        format!("{path}?{}", self.query)
    }
}

/// What adding a grant and revoking it have in common.
struct GrantChange {
    catalog: Name,
    /// The levels of the namespace that a preset is on.
    namespace: Vec<String>,
    /// The path of the catalog role's grants.
    path: String,
    grants: Vec<Grant>,
    /// Such as `TABLE_READ_DATA on namespace shop`.
    description: String,
}

impl GrantChange {
    async fn prepare(client: &Client, args: &GrantArgs) -> Result<Self> {
        let target = Target::resolve(client, &args.object).await?;
        if args.grantee.holder().is_some() {
            // This fails for a misspelt namespace, before any role has been made for it.
            client.get::<Value>(&target.listing_path("access")).await?;
        }
        let Target {
            catalog, object, ..
        } = target;
        let namespace = match (&object, args.access) {
            (GrantObject::Namespace { namespace }, _) => namespace.clone(),
            (GrantObject::Catalog, _) | (_, Access::Privilege(_)) => Vec::new(),
            (_, Access::Preset(preset)) => {
                return Err(CommandError::usage(format!(
                    "{preset} applies to a namespace or a catalog; on one table or view, grant a \
                     privilege such as TABLE_READ_DATA"
                )));
            }
        };
        let (name, grants) = match args.access {
            Access::Preset(preset) => (preset.to_string(), preset.grants(&namespace)),
            Access::Privilege(privilege) => {
                (privilege.to_string(), vec![Grant { object, privilege }])
            }
        };
        let first = grants.first().cloned().map(GrantSummary::from);
        let object = first.map(|grant| grant.object()).unwrap_or_default();
        let role = args.grantee.catalog_role();
        Ok(Self {
            path: management_path([
                "catalogs",
                catalog.as_str(),
                "catalog-roles",
                &role,
                "grants",
            ]),
            description: format!("{name} on {object}"),
            catalog,
            namespace,
            grants,
        })
    }
}

fn describe(grant: &GrantSummary) -> String {
    format!("{} on {}", grant.privilege, grant.object())
}

/// Lists the grants on the object and on those that enclose it, with who has each.
async fn list_grants(session: &Session, target: &Target) -> Result<()> {
    let path = target.listing_path("grants");
    let grants = session.client.list::<HeldGrant>(&path).await?;
    let headings = ["privilege", "on", "catalog role", "held by", "principals"];
    session.output.list(&grants, headings, |held| {
        [
            held.grant.privilege.to_string(),
            held.grant.object(),
            held.catalog_role.clone(),
            held.principal_roles.join(", "),
            held.principals.join(", "),
        ]
    });
    Ok(())
}

/// Lists one principal's privileges on the object, each with the first grant that confers it.
async fn list_access(session: &Session, target: &Target, principal: &str) -> Result<()> {
    let access_path = target.listing_path("access");
    let path = format!("{access_path}&principal={}", url_segment(principal));
    let privileges = session.client.list::<EffectivePrivilege>(&path).await?;
    let headings = ["privilege", "through"];
    session.output.list(&privileges, headings, |effective| {
        let through = match effective.via.first() {
            Some(via) => format!("{}: {}", via.principal_role, describe(&via.grant)),
            None => String::new(),
        };
        [effective.privilege.to_string(), through]
    });
    Ok(())
}
