//! Applies the declarations of one catalog's policies, and of where they are attached.

use std::collections::BTreeMap;

use nunatak_api_spec::management::ListedPolicy;
use nunatak_api_spec::policy::{
    CreatePolicyRequest, PolicyLevel, PolicyTarget, UpdatePolicyRequest,
};
use nunatak_catalog::Kind;
use nunatak_text::dotted;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::file::Policy;
use super::place::Place;
use super::run::{ATTACH, CREATE, Change, DELETE, DETACH, Run, UPDATE};
use super::state;
use crate::commands::policies::calls;
use crate::error::{CommandError, Result};
use crate::full_name::FullName;
use crate::output;
use crate::reply::Reply;

struct Declared<'a> {
    name: FullName,
    policy: &'a Policy,
}

/// Nothing is removed until the server has accepted every declared policy. Attachments come last,
/// because an object can have only one policy of each type.
pub async fn apply(
    run: &mut Run,
    place: &mut Place<'_>,
    declarations: &BTreeMap<String, Policy>,
) -> Result<()> {
    let existing = existing(run, place, declarations.is_empty()).await?;
    let mut declared = Vec::new();
    for (key, policy) in declarations {
        let name = FullName::parse(&format!("{}.{key}", dotted::join([place.catalog])))?;
        declared.push(Declared { name, policy });
    }
    let matching = place.matching(
        declared.iter().map(|it| (key_of(&it.name), it)),
        existing.iter().map(|(key, listed)| (key.clone(), listed)),
    );
    let mut accepted: Vec<(&Declared<'_>, &[PolicyTarget])> = Vec::new();
    for (declared, listed) in &matching.pairs {
        let outcome = declared.update(run, listed).await;
        outcome.map_err(|error| declared.in_step(error))?;
        accepted.push((declared, &listed.attached_to));
    }
    for declared in matching.missing {
        let outcome = declared.create(run, place).await;
        if outcome.map_err(|error| declared.in_step(error))? {
            accepted.push((declared, &[]));
        }
    }
    for listed in matching.undeclared {
        let name = place.full_name(&listed.namespace, &listed.policy.name)?;
        let path = format!("{}?detach-all=true", calls::path(&name));
        run.remove(
            Change::new(DELETE, format!("policy {name}"), Method::DELETE, path),
            false,
        )
        .await?;
    }
    let mut to_attach = Vec::new();
    for (declared, attached) in accepted {
        let targets = place.matching(declared.targets(), attached.iter().map(keyed));
        let outcome = declared.detach(run, targets.undeclared).await;
        outcome.map_err(|error| declared.in_step(error))?;
        to_attach.push((declared, targets.missing));
    }
    for (declared, targets) in to_attach {
        let outcome = declared.attach(run, place, targets).await;
        outcome.map_err(|error| declared.in_step(error))?;
    }
    Ok(())
}

/// A caller who may manage only access can still apply a file that declares no policy.
async fn existing(
    run: &mut Run,
    place: &Place<'_>,
    declares_none: bool,
) -> Result<BTreeMap<String, Reply<ListedPolicy>>> {
    if place.is_new || (place.is_routed && declares_none) {
        return Ok(BTreeMap::new());
    }
    match state::policies(&run.client, place.catalog).await {
        Err(error) if declares_none && error.has_status(StatusCode::FORBIDDEN) => {
            run.remark(format!(
                "The policies of catalog {} are left alone: {error}",
                place.catalog
            ));
            Ok(BTreeMap::new())
        }
        outcome => outcome,
    }
}

fn key_of(policy: &FullName) -> String {
    output::dotted(
        &policy.name.namespace.to_vec(),
        Some(policy.name.name.as_str()),
    )
}

/// Words such as `namespace shop`, which also tell targets apart.
fn describe(target: &PolicyTarget) -> String {
    let name = output::dotted(target.path.as_deref().unwrap_or_default(), None);
    match target.level {
        PolicyLevel::Catalog => "the catalog".into(),
        PolicyLevel::Namespace => format!("namespace {name}"),
        PolicyLevel::TableLike => format!("table {name}"),
    }
}

fn keyed(target: &PolicyTarget) -> (String, &PolicyTarget) {
    (describe(target), target)
}

impl Declared<'_> {
    fn in_step(&self, error: CommandError) -> CommandError {
        error.in_step(format!("policy {}", key_of(&self.name)))
    }

    fn targets(&self) -> impl Iterator<Item = (String, &PolicyTarget)> {
        self.policy.attached_to.iter().map(|it| keyed(&it.parsed))
    }

    fn mappings_path(&self) -> String {
        format!("{}/mappings", calls::path(&self.name))
    }

    /// Returns false if the policy has to wait for its namespace.
    async fn create(&self, run: &mut Run, place: &mut Place<'_>) -> Result<bool> {
        let name = &self.name;
        let namespace = name.name.namespace.to_vec();
        let body = CreatePolicyRequest {
            name: name.name.name.to_string(),
            policy_type: self.policy.policy_type.clone(),
            description: self.policy.description.clone(),
            content: Some(self.policy.content()),
        };
        let change =
            |what| Change::new(CREATE, what, Method::POST, name.container().policies_path());
        if !place.has_namespace(&run.client, &namespace).await? {
            let what = format!("policy {name}, in namespace {}", name.name.namespace);
            run.postpone(&change(what));
            return Ok(false);
        }
        run.make(change(format!("policy {name}")).sending(&body))
            .await?;
        place.created.insert(calls::path(name));
        Ok(true)
    }

    async fn update(&self, run: &mut Run, listed: &ListedPolicy) -> Result<()> {
        let name = &self.name;
        let stored = &listed.policy;
        if stored.policy_type != self.policy.policy_type {
            return Err(CommandError::failed(
                "it exists with another type, which cannot change; give it another name",
            ));
        }
        let content = self.policy.content();
        let parsed = |json: &str| serde_json::from_str::<Value>(json).ok();
        let mut details = Vec::new();
        if parsed(&stored.content) != parsed(&content) {
            details.push(format!(
                "content changed from {} to {content}",
                stored.content
            ));
        }
        if self.policy.description.is_some() && self.policy.description != stored.description {
            details.push("description replaced".into());
        }
        if !details.is_empty() {
            let body = UpdatePolicyRequest {
                description: self.policy.description.clone(),
                content: Some(content),
                current_policy_version: Some(stored.version),
            };
            let change = Change::new(
                UPDATE,
                format!("policy {name}"),
                Method::PUT,
                calls::path(name),
            );
            run.make(change.sending(&body).with_details(details))
                .await?;
        }
        Ok(())
    }

    async fn detach(&self, run: &mut Run, targets: Vec<&PolicyTarget>) -> Result<()> {
        let name = &self.name;
        for target in targets {
            let what = format!("policy {name} from {}", describe(target));
            let change = Change::new(DETACH, what, Method::POST, self.mappings_path());
            run.remove(change.sending(&json!({"target": target})), false)
                .await?;
        }
        Ok(())
    }

    async fn attach(
        &self,
        run: &mut Run,
        place: &Place<'_>,
        targets: Vec<&PolicyTarget>,
    ) -> Result<()> {
        for target in targets {
            let what = format!("policy {} to {}", self.name, describe(target));
            let change = Change::new(ATTACH, what, Method::PUT, self.mappings_path());
            if has_target(run, place, target).await? {
                let outcome = run.make(change.sending(&json!({"target": target}))).await;
                outcome.map_err(|error| error.in_step(describe(target)))?;
            } else {
                run.postpone(&change);
            }
        }
        Ok(())
    }
}

async fn has_target(run: &Run, place: &Place<'_>, target: &PolicyTarget) -> Result<bool> {
    match (target.level, target.path.as_deref().unwrap_or_default()) {
        (PolicyLevel::Namespace, levels) => place.has_namespace(&run.client, levels).await,
        (PolicyLevel::TableLike, [levels @ .., name]) => {
            place
                .has_tabular(&run.client, &[Kind::Table], levels, name)
                .await
        }
        _ => Ok(true),
    }
}
