//! `nunatak grants`, which lists, adds and revokes the privileges of catalog roles.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use nunatak_api_spec::management::{Grant, GrantObject, GrantRequest, Privilege};
use nunatak_catalog::{Name, url_segment};
use reqwest::Method;

use crate::client::{Client, management_path};
use crate::error::Result;
use crate::examples;
use crate::full_name::{Container, FullName, Named};
use crate::replies::{EffectivePrivilege, GrantSummary, HeldGrant};
use crate::session::{Session, SessionArgs};

#[derive(Args)]
#[command(after_help = examples(&[
    "grants list lake.shop.orders",
    "grants list lake.shop --principal ana",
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
    /// Grant a privilege to a catalog role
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
    /// Such as TABLE_READ_DATA
    #[arg(
        id = "PRIVILEGE",
        value_parser = privilege_parser(),
        ignore_case = true,
        hide_possible_values = true
    )]
    privilege: Privilege,
    #[command(flatten)]
    object: ObjectArgs,
    /// The catalog role
    #[arg(long)]
    role: String,
}

#[derive(Args)]
struct RevokeArgs {
    #[command(flatten)]
    grant: GrantArgs,
    /// Also on everything inside the object
    #[arg(long)]
    cascade: bool,
}

fn privilege_parser() -> impl TypedValueParser<Value = Privilege> {
    PossibleValuesParser::new(Privilege::ALL.iter().map(ToString::to_string))
        .try_map(|name| Privilege::from_name(&name.to_uppercase()).ok_or("unknown privilege"))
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
        Action::Add(args) => {
            let change = GrantChange::prepare(&session.client, &args).await?;
            let confirmation = format!("Granted {} to {}", change.description, args.role);
            session
                .change(Method::PUT, &change.path, &change.body, &confirmation)
                .await
        }
        Action::Revoke(RevokeArgs { grant, cascade }) => {
            let change = GrantChange::prepare(&session.client, &grant).await?;
            let path = format!("{}?cascade={cascade}", change.path);
            let confirmation = format!("Revoked {} from {}", change.description, grant.role);
            session
                .change(Method::POST, &path, &change.body, &confirmation)
                .await
        }
    }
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
    /// The path of the catalog role's grants.
    path: String,
    body: GrantRequest,
    /// Such as `TABLE_READ_DATA on namespace shop`.
    description: String,
}

impl GrantChange {
    async fn prepare(client: &Client, args: &GrantArgs) -> Result<Self> {
        let target = Target::resolve(client, &args.object).await?;
        let catalog = target.catalog.as_str();
        let path = management_path(["catalogs", catalog, "catalog-roles", &args.role, "grants"]);
        let grant = Grant {
            object: target.object,
            privilege: args.privilege,
        };
        Ok(Self {
            path,
            description: describe(&grant.clone().into()),
            body: GrantRequest { grant },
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
