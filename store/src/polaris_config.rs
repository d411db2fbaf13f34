//! Polaris's `polaris.config.*` catalog properties. Each is obeyed, or gets a warning.
//!
//! A property that is not set changes nothing, even where Polaris's default differs from ours. A
//! value is read as Polaris reads it: anything but `true`, in any case, is false.

use nunatak_api_spec::management::FOLDER_SUFFIX;

use crate::{CatalogDefinition, CatalogKind};

const PREFIX: &str = "polaris.config.";

/// Something that Nunatak allows unless a property is false.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Liberty {
    Purge,
    /// Credentials and signatures for a table's files.
    Vending,
    /// A table's location outside its namespace's folder.
    UnstructuredLocation,
    /// Any location that the client has chosen.
    ClientLocation,
    /// Metadata files outside the table's location.
    OutsideMetadata,
    /// A namespace's location other than the folder of its name.
    NamespaceLocation,
    FolderSuffix,
}

/// What Nunatak does about a property.
#[derive(Clone, Copy)]
enum Treatment {
    /// The property is obeyed in these kinds of catalog.
    Obeyed(Liberty, &'static [CatalogKind]),
    /// Nunatak always acts as if the property had this value. The text says how.
    Fixed(bool, &'static str),
    /// No value has an effect. The text says what holds instead.
    Ignored(&'static str),
}

struct Property {
    key: &'static str,
    /// Whether Polaris also reads the key without its prefix.
    has_legacy_key: bool,
    treatment: Treatment,
}

const fn property(key: &'static str, treatment: Treatment) -> Property {
    Property {
        key,
        has_legacy_key: false,
        treatment,
    }
}

const fn with_legacy_key(key: &'static str, treatment: Treatment) -> Property {
    Property {
        key,
        has_legacy_key: true,
        treatment,
    }
}

const PROPERTIES: &[Property] = {
    use CatalogKind::{Federated, Managed, Mirror};
    use Treatment::{Fixed, Ignored, Obeyed};
    &[
        with_legacy_key(
            "polaris.config.drop-with-purge.enabled",
            Obeyed(Liberty::Purge, &[Managed, Mirror, Federated]),
        ),
        with_legacy_key(
            "polaris.config.enable.credential.vending",
            Obeyed(Liberty::Vending, &[Mirror, Federated]),
        ),
        property(
            "polaris.config.allow-federated-catalogs-credential-vending",
            Obeyed(Liberty::Vending, &[Federated]),
        ),
        with_legacy_key(
            "polaris.config.allow.unstructured.table.location",
            Obeyed(Liberty::UnstructuredLocation, &[Managed]),
        ),
        property(
            "polaris.config.allow.client-specified.table.location",
            Obeyed(Liberty::ClientLocation, &[Managed]),
        ),
        property(
            "polaris.config.allow.external.metadata.file.location",
            Obeyed(Liberty::OutsideMetadata, &[Managed, Mirror]),
        ),
        with_legacy_key(
            "polaris.config.allow.external.table.location",
            Obeyed(Liberty::OutsideMetadata, &[Managed, Mirror]),
        ),
        property(
            "polaris.config.namespace-custom-location.enabled",
            Obeyed(Liberty::NamespaceLocation, &[Managed, Mirror]),
        ),
        property(
            "polaris.config.default-unique-table-location.enabled",
            Obeyed(Liberty::FolderSuffix, &[Managed]),
        ),
        with_legacy_key(
            "polaris.config.allow.overlapping.table.location",
            Fixed(false, "no two tables may share a folder"),
        ),
        with_legacy_key(
            "polaris.config.cleanup.on.namespace.drop",
            Fixed(false, "dropping a namespace deletes no file"),
        ),
        with_legacy_key(
            "polaris.config.cleanup.on.catalog.drop",
            Fixed(false, "deleting a catalog deletes no file"),
        ),
        property(
            "polaris.config.purge-view-metadata-on-drop",
            Fixed(false, "a dropped view's metadata files stay"),
        ),
        property(
            "polaris.config.list-pagination-enabled",
            Fixed(
                true,
                "a listing has pages whenever the client asks for them",
            ),
        ),
        property(
            "polaris.config.enable-sub-catalog-rbac-for-federated-catalogs",
            Fixed(true, "namespaces and tables of any catalog can have grants"),
        ),
        property(
            "polaris.config.enable-fine-grained-update-table-privileges",
            Fixed(
                true,
                "a privilege such as TABLE_ADD_SNAPSHOT always allows its kind of update",
            ),
        ),
        property(
            "polaris.config.allow-dropping-non-empty-passthrough-facade-catalog",
            Fixed(
                true,
                "an external catalog can be deleted with its grants, and its upstream keeps the tables",
            ),
        ),
        property(
            "polaris.config.rollback.compaction.on-conflicts.enabled",
            Fixed(false, "a conflict never rolls a compaction back"),
        ),
        property(
            "polaris.config.add-trailing-slash-to-location",
            Fixed(false, "no slash is added to a location"),
        ),
        property(
            "polaris.config.default-table-location-object-storage-prefix.enabled",
            Fixed(false, "a new table goes into its namespace's folder"),
        ),
        property(
            "polaris.config.iceberg-commit-max-retries",
            Ignored("the server tries a commit that lost a race up to 12 times"),
        ),
        with_legacy_key(
            "polaris.config.supported.storage.types",
            Ignored("only a service_admin can change a catalog's type of storage"),
        ),
    ]
};

impl Property {
    /// The keys that Polaris reads. The first that is set counts.
    fn keys(&self) -> impl Iterator<Item = &'static str> {
        let legacy = self
            .key
            .strip_prefix(PREFIX)
            .filter(|_| self.has_legacy_key);
        std::iter::once(self.key).chain(legacy)
    }

    /// The key that a catalog has set, with its value.
    fn setting(&self, catalog: &CatalogDefinition) -> Option<(&'static str, bool)> {
        self.keys()
            .find_map(|key| Some((key, is_true(catalog.properties.get(key)?))))
    }
}

fn is_true(value: &str) -> bool {
    value.eq_ignore_ascii_case("true")
}

impl CatalogDefinition {
    /// Returns the key of a property that takes a liberty away in this catalog, if one does.
    pub fn forbidding(&self, liberty: Liberty) -> Option<&'static str> {
        let is_relevant = |property: &&Property| match property.treatment {
            Treatment::Obeyed(own, kinds) => own == liberty && kinds.contains(&self.kind()),
            Treatment::Fixed(..) | Treatment::Ignored(_) => false,
        };
        let settings = || {
            let relevant = PROPERTIES.iter().filter(is_relevant);
            relevant.filter_map(|property| property.setting(self))
        };
        // This liberty has an old and a new property, of which Polaris needs only one to be true.
        if liberty == Liberty::OutsideMetadata && settings().any(|(_, allows)| allows) {
            return None;
        }
        settings().find(|(_, allows)| !allows).map(|(key, _)| key)
    }

    /// Whether the folder of a new table ends in a random suffix. Our own property goes first.
    pub fn has_folder_suffixes(&self) -> bool {
        match self.properties.get(FOLDER_SUFFIX) {
            Some(value) => value != "false",
            None => self.forbidding(Liberty::FolderSuffix).is_none(),
        }
    }

    /// Says which of the catalog's properties do not do what their author may expect.
    pub fn warnings(&self) -> Vec<String> {
        let properties = self.properties.iter();
        properties
            .filter_map(|(key, value)| self.warning_about(key, value))
            .collect()
    }

    fn warning_about(&self, key: &str, value: &str) -> Option<String> {
        let no_effect = |reason: &str| Some(format!("{key} has no effect: {reason}"));
        if key == FOLDER_SUFFIX && self.kind() != CatalogKind::Managed {
            return no_effect(self.why_not_obeyed());
        }
        let has_key = |property: &&Property| property.keys().any(|own| own == key);
        let Some(property) = PROPERTIES.iter().find(has_key) else {
            if key.starts_with(PREFIX) {
                return no_effect("Nunatak knows no such setting of Polaris");
            }
            return None;
        };
        match property.treatment {
            Treatment::Ignored(instead) => no_effect(instead),
            Treatment::Fixed(fixed, instead) if fixed != is_true(value) => no_effect(instead),
            Treatment::Obeyed(..) | Treatment::Fixed(..) if is_true(value) => None,
            Treatment::Obeyed(_, kinds) if !kinds.contains(&self.kind()) => {
                no_effect(self.why_not_obeyed())
            }
            _ if value.eq_ignore_ascii_case("false") => None,
            _ => Some(format!(
                "{key} is neither true nor false, and counts as false"
            )),
        }
    }

    fn why_not_obeyed(&self) -> &'static str {
        match self.kind() {
            CatalogKind::Managed => "it does not apply to an INTERNAL catalog",
            CatalogKind::Mirror => "it does not apply to an EXTERNAL catalog without a connection",
            CatalogKind::Federated => "it does not apply to a catalog with a connection",
            CatalogKind::Routed => "set it in the catalogs that this one routes to",
        }
    }
}
