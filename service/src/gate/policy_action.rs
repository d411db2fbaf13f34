//! The actions on maintenance policies, each with its one declaration.

use nunatak_api_spec::management::Privilege;
use nunatak_catalog::{Namespace, TableName};

use super::Object;
use super::spec::{IfRestricted, Named, Spec};
use crate::audit::event;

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

impl<'a> PolicyAction<'a> {
    pub(super) fn spec(self) -> Spec<'a> {
        use Privilege::*;
        let policy = |name: &TableName| Object::Policy(name.clone());

        match self {
            Self::List(namespace) => Spec::read("list-policies", Named::Namespace(namespace))
                .needs([PolicyList], Object::Namespace(namespace.clone())),
            Self::Create(name) => Spec::change(event!("create-policy"), Named::Policy(name))
                .needs([PolicyCreate], Object::Namespace(name.namespace.clone())),
            Self::Load(name) => {
                Spec::read("load-policy", Named::Policy(name)).needs([PolicyRead], policy(name))
            }
            Self::Update(name) => Spec::change(event!("update-policy"), Named::Policy(name))
                .reaching_unnamed()
                .needs([PolicyWrite], policy(name)),
            Self::Drop(name) => Spec::change(event!("drop-policy"), Named::Policy(name))
                .reaching_unnamed()
                .needs([PolicyDrop], policy(name)),
            Self::Attach(name, target) => {
                let on_target = match target {
                    Object::Catalog => CatalogAttachPolicy,
                    Object::Namespace(_) => NamespaceAttachPolicy,
                    _ => TableAttachPolicy,
                };
                Spec::change(event!("attach-policy"), Named::Policy(name))
                    .and(target.into())
                    .detail(target.to_string())
                    .reaching_unnamed()
                    .needs([on_target], target.clone())
                    .needs([PolicyAttach], policy(name))
            }
            Self::Detach(name, target) => {
                let on_target = match target {
                    Object::Catalog => CatalogDetachPolicy,
                    Object::Namespace(_) => NamespaceDetachPolicy,
                    _ => TableDetachPolicy,
                };
                Spec::change(event!("detach-policy"), Named::Policy(name))
                    .and(target.into())
                    .detail(target.to_string())
                    .reaching_unnamed()
                    .needs([on_target], target.clone())
                    .needs([PolicyDetach], policy(name))
            }
            Self::ReadApplicable(target) => {
                let on_target = match target {
                    Object::Catalog => CatalogReadProperties,
                    Object::Namespace(_) => NamespaceReadProperties,
                    _ => TableReadProperties,
                };
                Spec::read("list-policies", target.into())
                    .if_restricted(IfRestricted::Ignore)
                    .needs([on_target], target.clone())
            }
        }
    }
}
