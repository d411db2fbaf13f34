//! The actions that list the health of all the tables in a catalog or a namespace, and all the
//! policies there. Each list has only what the caller could also read one by one.

use nunatak_api_spec::management::Privilege;
use nunatak_api_spec::policy::{PolicyLevel, PolicyTarget};
use nunatak_catalog::{Name, Namespace, Page, PageRequest, Result};
use nunatak_store::{LakeHealth, Scope, Securable, StoredPolicy};

use super::AdminPermit;
use super::spec::{AdminAction, AdminSpec, Need};
use crate::gate::Object;
use crate::jobs::PassEnd;

/// A catalog, or a namespace in one.
#[derive(Debug)]
pub struct Container<'a> {
    pub(super) catalog: &'a Name,
    pub(super) object: Object,
}

impl<'a> Container<'a> {
    pub fn new(catalog: &'a Name, namespace: Option<&Namespace>) -> Self {
        Self {
            catalog,
            object: Object::container(namespace),
        }
    }

    pub(super) fn read(&'a self, name: &'static str, need: Need<'a>) -> AdminSpec<'a> {
        AdminSpec::read(name, self.object.to_string(), need).on_object(self.catalog, &self.object)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Inspect<'a>(pub &'a Container<'a>);

impl<'a> AdminAction<'a> for Inspect<'a> {
    fn spec(self) -> AdminSpec<'a> {
        let need = Need::OnAnything(Privilege::TableReadData);
        self.0.read("read-health", need)
    }
}

impl AdminPermit<'_, Inspect<'_>> {
    /// The health of those tables of whose data the caller may read all.
    pub async fn health(&self) -> Result<LakeHealth<'_>> {
        let privilege = Privilege::TableReadData;
        let container = &self.place()?.object;
        let granted = if self.subject.has_any_of(privilege.into(), container).await? {
            None
        } else {
            let granted = self.subject.objects_with(privilege, container.catalog);
            Some(granted.await?)
        };
        let closed = self.closed_tables().await?;
        let stamp = self.gate.inspector.stamp(self.catalog()?);
        LakeHealth::new(&self.store, self.scope()?, stamp, granted, &closed)
    }

    /// Starts to inspect the container's tables, unless the server is making too many passes.
    pub fn start_pass(&self) -> Result<Option<PassEnd>> {
        let namespace = self.place()?.namespace.as_ref();
        Ok(self.gate.inspector.start(self.catalog()?, namespace))
    }

    /// Starts to inspect the whole catalog, unless that has only just been done.
    pub async fn hasten_pass(&self) -> Result<()> {
        self.gate.inspector.hasten(self.catalog()?).await
    }
}

const POLICIES_PER_QUERY: usize = 200;

#[derive(Debug, Clone, Copy)]
pub struct ListPolicies<'a>(pub &'a Container<'a>);

impl<'a> AdminAction<'a> for ListPolicies<'a> {
    fn spec(self) -> AdminSpec<'a> {
        let need = Need::OnAnything(Privilege::PolicyRead);
        self.0.read("list-policies", need)
    }
}

impl AdminPermit<'_, ListPolicies<'_>> {
    /// Returns a page of the policies that the caller may read. It reads on until the page is full,
    /// because the token for the next one holds the name of a policy.
    pub async fn policies(&self, page: &PageRequest) -> Result<Page<StoredPolicy>> {
        let mut readable = Vec::new();
        let mut next = Some(page.after.clone());
        while let Some(after) = next
            && page.size.is_none_or(|size| readable.len() <= size)
        {
            let size = Some(POLICIES_PER_QUERY);
            let found = self
                .store
                .policies_in(&self.scope()?, &PageRequest { after, size })
                .await?;
            for policy in found.items {
                if self.has(Privilege::PolicyRead, &policy.object).await? {
                    readable.push(policy);
                }
            }
            next = found.last_key;
        }
        Ok(page.page_by(readable, |policy| policy.key.clone()))
    }

    /// Returns those of a policy's first `limit` targets whose names the caller may list.
    pub async fn targets_of(&self, policy: &StoredPolicy, limit: u32) -> Result<Vec<PolicyTarget>> {
        let mut visible = Vec::new();
        for (object, target) in self.store.targets_of(&policy.object, limit).await? {
            let is_visible = match target.level {
                PolicyLevel::Catalog => true,
                PolicyLevel::Namespace => self.has(Privilege::NamespaceList, &object).await?,
                PolicyLevel::TableLike => self.has(Privilege::TableList, &object).await?,
            };
            if is_visible {
                visible.push(target);
            }
        }
        Ok(visible)
    }

    async fn has(&self, privilege: Privilege, object: &Securable) -> Result<bool> {
        self.subject.has_any_of(privilege.into(), object).await
    }
}

impl<A> AdminPermit<'_, A> {
    /// The catalog or the namespace that the action named.
    pub(super) fn scope(&self) -> Result<Scope> {
        let place = self.place()?;
        Ok(Scope::new(&place.catalog.record, place.namespace.as_ref()))
    }
}
