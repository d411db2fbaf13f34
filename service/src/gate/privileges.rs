//! Sets of privileges, and Polaris's hierarchy of which privileges include which others.

use std::fmt;
use std::ops::BitOr;
use std::sync::LazyLock;

use nunatak_api_spec::management::Privilege;
use nunatak_catalog::Kind;

use super::Object;

/// A set of privileges, with one bit for each.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Privileges(u64);

const _: () = assert!(Privilege::ALL.len() <= u64::BITS as usize);

impl Privileges {
    pub const ALL: Self = Self(u64::MAX);

    /// Everything that a grant of `privilege` allows, itself included.
    pub fn conferred_by(privilege: Privilege) -> Self {
        fn closure(privilege: Privilege) -> Privileges {
            directly_included(privilege)
                .iter()
                .map(|included| closure(*included))
                .fold(privilege.into(), BitOr::bitor)
        }
        static CLOSURES: LazyLock<Vec<Privileges>> =
            LazyLock::new(|| Privilege::ALL.iter().copied().map(closure).collect());
        CLOSURES
            .get(privilege as usize)
            .copied()
            .unwrap_or_default()
    }

    /// The privileges that Polaris allows to be granted on this kind of object.
    pub fn grantable_on(object: &Object) -> Self {
        use Privilege::*;
        let conferred = |privileges: &[Privilege]| {
            privileges
                .iter()
                .copied()
                .map(Self::conferred_by)
                .collect::<Self>()
        };
        let containers = conferred(&[CatalogManageAccess, CatalogManageContent]).without(
            Self::from(TableAttachPolicy) | TableDetachPolicy | PolicyAttach | PolicyDetach,
        );
        match object {
            Object::Catalog => {
                containers.without(Self::from(NamespaceAttachPolicy) | NamespaceDetachPolicy)
            }
            Object::Namespace(_) | Object::Vacancy(_) => containers.without(conferred(&[
                CatalogWriteProperties,
                CatalogAttachPolicy,
                CatalogDetachPolicy,
            ])),
            Object::Existing(Kind::View, _) | Object::Replaceable(Kind::View, _) => {
                conferred(&[CatalogManageAccess, ViewFullMetadata]).without(ViewCreate.into())
            }
            Object::Policy(_) => conferred(&[
                CatalogManageAccess,
                PolicyFullMetadata,
                PolicyAttach,
                PolicyDetach,
            ])
            .without(PolicyCreate.into()),
            Object::AnyTable(_)
            | Object::AnyTabular(_)
            | Object::Existing(..)
            | Object::Replaceable(..) => conferred(&[
                CatalogManageAccess,
                TableFullMetadata,
                TableWriteData,
                TableAttachPolicy,
                TableDetachPolicy,
            ])
            .without(TableCreate.into()),
        }
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, privilege: Privilege) -> bool {
        Self::from(privilege).without(self).is_empty()
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = Privilege> {
        Privilege::ALL
            .iter()
            .copied()
            .filter(move |privilege| self.contains(*privilege))
    }
}

impl fmt::Display for Privileges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.iter().map(|privilege| privilege.to_string()).collect();
        f.write_str(&names.join(" and "))
    }
}

impl From<Privilege> for Privileges {
    fn from(privilege: Privilege) -> Self {
        Self(1 << privilege as u32)
    }
}

impl<T: Into<Self>> BitOr<T> for Privileges {
    type Output = Self;

    fn bitor(self, other: T) -> Self {
        Self(self.0 | other.into().0)
    }
}

impl<T: Into<Self>> FromIterator<T> for Privileges {
    fn from_iter<I: IntoIterator<Item = T>>(privileges: I) -> Self {
        privileges.into_iter().fold(Self::default(), BitOr::bitor)
    }
}

/// One step of the hierarchy. [`Privileges::conferred_by`] follows all the steps.
fn directly_included(privilege: Privilege) -> &'static [Privilege] {
    use Privilege::*;
    match privilege {
        ServiceManageAccess => &[CatalogWriteProperties],
        CatalogManageContent => &[CatalogManageMetadata, TableWriteData],
        CatalogManageMetadata => &[
            CatalogWriteProperties,
            NamespaceFullMetadata,
            TableFullMetadata,
            ViewFullMetadata,
            PolicyFullMetadata,
            CatalogAttachPolicy,
            CatalogDetachPolicy,
            NamespaceAttachPolicy,
            NamespaceDetachPolicy,
            TableAttachPolicy,
            TableDetachPolicy,
            PolicyAttach,
            PolicyDetach,
        ],
        CatalogWriteProperties => &[CatalogReadProperties],

        NamespaceFullMetadata => &[NamespaceCreate, NamespaceDrop, NamespaceWriteProperties],
        NamespaceWriteProperties => &[NamespaceReadProperties],
        NamespaceCreate | NamespaceReadProperties => &[NamespaceList],

        TableFullMetadata => &[TableCreate, TableDrop, TableWriteProperties],
        TableWriteData => &[TableReadData, TableWriteProperties],
        TableWriteProperties => &[
            TableReadProperties,
            TableManageStructure,
            TableAddSnapshot,
            TableSetSnapshotRef,
        ],
        TableManageStructure => &[
            TableAssignUuid,
            TableUpgradeFormatVersion,
            TableAddSchema,
            TableSetCurrentSchema,
            TableAddPartitionSpec,
            TableAddSortOrder,
            TableSetDefaultSortOrder,
            TableRemoveSnapshots,
            TableRemoveSnapshotRef,
            TableSetLocation,
            TableSetProperties,
            TableRemoveProperties,
            TableSetStatistics,
            TableRemoveStatistics,
            TableRemovePartitionSpecs,
        ],
        TableReadData => &[TableReadProperties],
        TableCreate | TableReadProperties => &[TableList],

        ViewFullMetadata => &[ViewCreate, ViewDrop, ViewWriteProperties],
        ViewWriteProperties => &[ViewReadProperties],
        ViewCreate | ViewReadProperties => &[ViewList],

        PolicyFullMetadata => &[PolicyCreate, PolicyDrop, PolicyWrite],
        PolicyWrite => &[PolicyRead],
        PolicyCreate | PolicyRead => &[PolicyList],
        _ => &[],
    }
}
