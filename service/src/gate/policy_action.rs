//! What operations on policies need, and how they appear in the audit trail.

use nunatak_api_spec::management::Privilege;
use nunatak_catalog::{Namespace, TableName};

use super::Object;
use super::action::{Demand, on};

#[derive(Debug, Clone, Copy)]
pub enum PolicyAction<'a> {
    List(&'a Namespace),
    Create(&'a TableName),
    Load(&'a TableName),
    Update(&'a TableName),
    Drop(&'a TableName),
    Attach(&'a TableName, &'a Object),
    Detach(&'a TableName, &'a Object),
    ReadApplicable(&'a Object),
}

impl PolicyAction<'_> {
    pub(super) fn demands(self) -> Vec<Demand> {
        use Privilege::*;
        let policy = |name: &TableName, privilege| on(Object::Policy(name.clone()), [privilege]);
        let by_level = |target: &Object, [catalog, namespace, table]: [Privilege; 3]| match target {
            Object::Catalog => on(Object::Catalog, [catalog]),
            Object::Namespace(_) => on(target.clone(), [namespace]),
            _ => on(target.clone(), [table]),
        };
        match self {
            Self::List(namespace) => vec![on(Object::Namespace(namespace.clone()), [PolicyList])],
            Self::Create(name) => vec![on(
                Object::Namespace(name.namespace.clone()),
                [PolicyCreate],
            )],
            Self::Load(name) => vec![policy(name, PolicyRead)],
            Self::Update(name) => vec![policy(name, PolicyWrite)],
            Self::Drop(name) => vec![policy(name, PolicyDrop)],
            Self::Attach(name, target) => {
                vec![
                    by_level(
                        target,
                        [
                            CatalogAttachPolicy,
                            NamespaceAttachPolicy,
                            TableAttachPolicy,
                        ],
                    ),
                    policy(name, PolicyAttach),
                ]
            }
            Self::Detach(name, target) => {
                vec![
                    by_level(
                        target,
                        [
                            CatalogDetachPolicy,
                            NamespaceDetachPolicy,
                            TableDetachPolicy,
                        ],
                    ),
                    policy(name, PolicyDetach),
                ]
            }
            Self::ReadApplicable(target) => {
                vec![by_level(
                    target,
                    [
                        CatalogReadProperties,
                        NamespaceReadProperties,
                        TableReadProperties,
                    ],
                )]
            }
        }
    }

    pub(super) fn changes(self) -> bool {
        !matches!(
            self,
            Self::List(_) | Self::Load(_) | Self::ReadApplicable(_)
        )
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::List(_) | Self::ReadApplicable(_) => "list-policies",
            Self::Create(_) => "create-policy",
            Self::Load(_) => "load-policy",
            Self::Update(_) => "update-policy",
            Self::Drop(_) => "drop-policy",
            Self::Attach(..) => "attach-policy",
            Self::Detach(..) => "detach-policy",
        }
    }

    pub(super) fn object(self) -> (String, Option<String>) {
        match self {
            Self::List(namespace) => (format!("namespace {namespace}"), None),
            Self::ReadApplicable(target) => (target.to_string(), None),
            Self::Create(name) | Self::Load(name) | Self::Update(name) | Self::Drop(name) => {
                (format!("policy {name}"), None)
            }
            Self::Attach(name, target) | Self::Detach(name, target) => {
                (format!("policy {name}"), Some(target.to_string()))
            }
        }
    }
}
