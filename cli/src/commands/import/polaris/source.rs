//! Reads what one of Polaris's catalogs holds. It sends nothing but `GET`.

use nunatak_api_spec::StringMap;
use nunatak_api_spec::iceberg::TableIdentifier;
use nunatak_api_spec::policy::{ApplicablePolicy, Policy};
use nunatak_catalog::{Kind, Name, Namespace, url_segment};
use reqwest::StatusCode;
use serde::Deserialize;

use crate::client::Client;
use crate::commands::policies::calls;
use crate::error::Result;
use crate::full_name::{Container, FullName, Named, namespaces_path};
use crate::replies::NamespaceLevels;

#[derive(Default)]
pub struct Content {
    /// Each comes after its parent.
    pub namespaces: Vec<(Namespace, StringMap)>,
    pub tabulars: Vec<(Kind, FullName)>,
    pub policies: Vec<(FullName, Policy)>,
    /// Each comes after those of the catalog and of the namespaces around its target.
    pub attachments: Vec<Attachment>,
}

impl Content {
    pub fn of_kind(&self, wanted: Kind) -> impl Iterator<Item = &FullName> {
        let of_kind = self
            .tabulars
            .iter()
            .filter(move |(kind, _)| *kind == wanted);
        of_kind.map(|(_, name)| name)
    }
}

pub struct Attachment {
    pub policy: FullName,
    pub policy_type: String,
    pub target: Named,
}

#[derive(Deserialize)]
pub struct LoadedNamespace {
    pub properties: Option<StringMap>,
}

#[derive(Deserialize)]
pub struct LoadedPolicy {
    pub policy: Policy,
}

pub async fn read(polaris: &Client, catalog: &str) -> Result<Content> {
    let catalog = &Name::new(catalog)?;
    let mut content = Content::default();
    let mut waiting = children(polaris, catalog, None).await?;
    while let Some(namespace) = waiting.pop() {
        waiting.extend(children(polaris, catalog, Some(&namespace)).await?);
        read_namespace(polaris, catalog, namespace, &mut content).await?;
    }
    if !content.policies.is_empty() {
        content.attachments = read_attachments(polaris, catalog, &content).await?;
    }
    Ok(content)
}

/// Returns the namespaces in a parent, with the first one last.
async fn children(
    polaris: &Client,
    catalog: &Name,
    parent: Option<&Namespace>,
) -> Result<Vec<Namespace>> {
    let mut path = format!("{}?", namespaces_path(catalog.as_str()));
    if let Some(parent) = parent {
        path += &format!("parent={}&", url_segment(parent.path()));
    }
    let listed = polaris.list_all::<NamespaceLevels>(&path).await?;
    let names = listed
        .iter()
        .rev()
        .map(|levels| Ok(Namespace::new(levels.iter())?));
    names.collect()
}

async fn read_namespace(
    polaris: &Client,
    catalog: &Name,
    namespace: Namespace,
    content: &mut Content,
) -> Result<()> {
    let container = Container {
        catalog: catalog.clone(),
        namespace: Some(namespace.clone()),
    };
    let in_here = |name: &str| -> Result<FullName> {
        Ok(FullName {
            catalog: catalog.clone(),
            name: namespace.table(Name::new(name)?),
        })
    };
    for kind in Kind::ALL {
        for name in names(polaris, &container.listing_path(kind)).await? {
            content.tabulars.push((kind, in_here(&name)?));
        }
    }
    for name in names(polaris, &container.policies_path()).await? {
        let name = in_here(&name)?;
        let LoadedPolicy { policy } = polaris.get(&calls::path(&name)).await?;
        content.policies.push((name, policy));
    }
    let LoadedNamespace { properties } = polaris.get(&container.namespace_path()).await?;
    content
        .namespaces
        .push((namespace, properties.unwrap_or_default()));
    Ok(())
}

/// Lists tables, views or policies. Polaris answers 406 for a kind that its settings switch off.
async fn names(polaris: &Client, path: &str) -> Result<Vec<String>> {
    match polaris
        .list_all::<TableIdentifier>(&format!("{path}?"))
        .await
    {
        Err(error) if error.has_status(StatusCode::NOT_ACCEPTABLE) => Ok(Vec::new()),
        listed => Ok(listed?.iter().map(|it| it.name.clone()).collect()),
    }
}

/// No route lists a policy's attachments. So each possible target is asked for the policies that apply
/// to it. One that is not inherited is attached there.
async fn read_attachments(
    polaris: &Client,
    catalog: &Name,
    content: &Content,
) -> Result<Vec<Attachment>> {
    let container = |namespace| {
        Named::Container(Container {
            catalog: catalog.clone(),
            namespace,
        })
    };
    let namespaces = content
        .namespaces
        .iter()
        .map(|(name, _)| container(Some(name.clone())));
    let tables = content
        .of_kind(Kind::Table)
        .map(|name| Named::Tabular(Kind::Table, name.clone()));
    let targets: Vec<_> = [container(None)]
        .into_iter()
        .chain(namespaces)
        .chain(tables)
        .collect();

    let mut attachments = Vec::new();
    for target in &targets {
        attachments.extend(attached_to(polaris, target).await?);
    }
    Ok(attachments)
}

/// Returns what is attached to the target itself, in Polaris or here.
pub async fn attached_to(server: &Client, target: &Named) -> Result<Vec<Attachment>> {
    let path = calls::applicable_path(target);
    let policies = match server.list::<ApplicablePolicy>(&path).await {
        // Polaris may have dropped the target since it was listed, and here it may not be made yet.
        Err(error) if error.has_status(StatusCode::NOT_FOUND) => Vec::new(),
        policies => policies?,
    };
    let (catalog, _) = calls::target_of(target);
    let mut attachments = Vec::new();
    for applicable in policies.iter().filter(|it| !it.inherited) {
        let name = Name::new(&applicable.policy.name)?;
        let policy = FullName {
            catalog: catalog.clone(),
            name: Namespace::new(&applicable.namespace)?.table(name),
        };
        attachments.push(Attachment {
            policy,
            policy_type: applicable.policy.policy_type.clone(),
            target: target.clone(),
        });
    }
    Ok(attachments)
}
