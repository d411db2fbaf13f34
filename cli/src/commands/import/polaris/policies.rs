//! Moves a catalog's policies and their attachments.
//!
//! Polaris only stores a policy, but here it starts jobs, and some of those delete. A policy on a
//! table or a namespace is often an exception to a wider one, so the wider one must never be in force
//! without it.

use nunatak_api_spec::policy::{CreatePolicyRequest, Policy};
use nunatak_catalog::Namespace;
use reqwest::Method;

use super::Move;
use super::source::{Attachment, Content, LoadedPolicy, attached_to};
use crate::commands::declarations::run::{ATTACH, CREATE, Change};
use crate::commands::policies::calls;
use crate::error::Result;
use crate::full_name::{FullName, Named};

impl Attachment {
    /// The namespace that the target is, or is in. It is `None` for the catalog.
    fn namespace(&self) -> Option<&Namespace> {
        match &self.target {
            Named::Container(container) => container.namespace.as_ref(),
            Named::Tabular(_, table) => Some(&table.name.namespace),
        }
    }

    /// Whether the target of `exception` would inherit this policy if it had none of its own.
    fn would_stand_in_for(&self, exception: &Self) -> bool {
        let encloses = match (&self.target, self.namespace(), exception.namespace()) {
            (Named::Tabular(..), ..) | (_, _, None) => false,
            (_, None, Some(_)) => true,
            (_, Some(outer), Some(inner)) => outer.contains(inner),
        };
        encloses && self.policy_type == exception.policy_type
    }

    fn place(&self) -> String {
        match (&self.target, self.namespace()) {
            (Named::Tabular(_, table), _) => format!("table {}", table.name),
            (_, Some(namespace)) => format!("namespace {namespace}"),
            (_, None) => "the catalog".to_owned(),
        }
    }

    fn describe(&self) -> String {
        let FullName { catalog, name } = &self.policy;
        format!("policy {name} in {catalog} to {}", self.place())
    }
}

impl Move<'_> {
    pub(super) async fn move_policies(&mut self, content: &Content) -> Result<()> {
        let mut not_carried = Vec::new();
        for (name, policy) in &content.policies {
            if !self.move_policy(name, policy).await? {
                not_carried.push(&name.name);
            }
        }
        let mut missing: Vec<&Attachment> = Vec::new();
        // The narrowest come first, since the scheduler may run, or this run may end, at any point.
        for attachment in content.attachments.iter().rev() {
            let ours = attached_to(&self.run.client, &attachment.target).await?;
            let own = ours
                .iter()
                .find(|it| it.policy_type == attachment.policy_type);
            if own.is_some_and(|own| own.policy.name == attachment.policy.name) {
                continue;
            }
            let is_carried = !not_carried.contains(&&attachment.policy.name);
            let is_attached = is_carried && self.attach(attachment, &missing).await?;
            if !is_attached && own.is_none() {
                missing.push(attachment);
            }
        }
        Ok(())
    }

    /// Returns whether the policy is here now, with the content that it has in Polaris.
    async fn move_policy(&mut self, name: &FullName, policy: &Policy) -> Result<bool> {
        let what = format!("policy {} in {}", name.name, name.catalog);
        match self.run.client.get_optional(&calls::path(name)).await? {
            Some(LoadedPolicy { policy: ours }) if ours.content == policy.content => Ok(true),
            Some(_) => {
                self.run.leave(
                    &format!("{what}, with its attachments"),
                    "it has other content here than in Polaris. Choose one, and attach it yourself",
                );
                Ok(false)
            }
            None => {
                let body = CreatePolicyRequest {
                    name: policy.name.clone(),
                    policy_type: policy.policy_type.clone(),
                    description: policy.description.clone(),
                    content: Some(policy.content.clone()),
                };
                let path = name.container().policies_path();
                let change = Change::new(CREATE, what, Method::POST, path);
                self.run.attempt(change.sending(&body)).await
            }
        }
    }

    /// Returns whether the policy was attached. `missing` holds the narrower attachments that were not.
    async fn attach(&mut self, attachment: &Attachment, missing: &[&Attachment]) -> Result<bool> {
        let what = attachment.describe();
        let exception = missing.iter().find(|it| attachment.would_stand_in_for(it));
        let reason = if self.is_shared() {
            // Even a compaction would give a table a history that Polaris does not have.
            "it would start jobs on tables that Polaris still serves. --source-retired attaches it"
                .to_owned()
        } else if let Some(exception) = exception {
            format!(
                "it would also apply to {}, which lacks its own policy {}. Attach that one first",
                exception.place(),
                exception.policy.name
            )
        } else {
            let (path, body) = calls::mapping(&attachment.policy, &attachment.target)?;
            let change = Change::new(ATTACH, what, Method::PUT, path);
            return self.run.attempt(change.sending(&body)).await;
        };
        self.run
            .leave(&format!("the attachment of {what}"), &reason);
        Ok(false)
    }
}
