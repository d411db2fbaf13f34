//! Decides each of Trino's operations.
//!
//! Whatever Trino then asks of the catalog is checked again, as the same user's request. But Trino
//! keeps a table that it has loaded for a whole query, which may act for the owners of views too.

use nunatak_api_spec::management::Privilege;
use nunatak_api_spec::opa::{TrinoName, TrinoResource};
use nunatak_catalog::{Kind, Purge, Result, TableName};

use super::Question;
use super::names::{self, INFORMATION_SCHEMA, Place, place_of};
use super::reading::{Audit, Reading, in_our_catalog, is_refusal};
use crate::gate::{Action, Object};
use crate::operations::CatalogSession;

/// The table procedures that touch no other files than the table's. `add_files` is not among them,
/// because it reads wherever Trino's own keys reach.
const TABLE_PROCEDURES: [&str; 6] = [
    "optimize",
    "optimize_manifests",
    "expire_snapshots",
    "remove_orphan_files",
    "drop_extended_stats",
    "rollback_to_snapshot",
];

/// Decides an operation in Trino's catalog `system`. Trino filters these tables by further questions.
fn in_system(operation: &str, name: &TrinoName) -> bool {
    let schema = name.schema_name.as_str();
    match operation {
        "SelectFromColumns" | "CreateViewWithSelectFromColumns" => {
            [INFORMATION_SCHEMA, "jdbc", "metadata"].contains(&schema)
                || (schema == "runtime" && ["queries", "nodes"].contains(&&*name.table_name))
        }
        "ExecuteFunction" | "CreateViewWithExecuteFunction" => schema == "builtin",
        "ExecuteProcedure" => schema == "runtime" && name.function_name == "kill_query",
        _ => {
            operation == "AccessCatalog"
                || operation.starts_with("Show")
                || operation.starts_with("Filter")
        }
    }
}

/// One user at one of our catalogs.
struct Decider<'a> {
    session: CatalogSession,
    name: &'a TrinoName,
    audit: Audit,
}

impl Question<'_> {
    pub(super) async fn decide(&self, resource: &TrinoResource) -> Result<bool> {
        let operation = self.action.operation.as_str();
        if ["ReadSystemInformation", "WriteSystemInformation"].contains(&operation) {
            return Ok(names::is_operator(self.user_name, self.engine));
        }
        let Some(user) = &self.user else {
            return Ok(false);
        };
        match operation {
            "ExecuteQuery" | "SetSystemSessionProperty" => return Ok(true),
            "ViewQueryOwnedBy" | "FilterViewQueryOwnedBy" | "KillQueryOwnedBy" => {
                let owner = resource.user.as_ref();
                return Ok(owner.is_some_and(|owner| owner.user == self.user_name));
            }
            // A new catalog could reach our tables under a name that the properties leave open.
            "CreateCatalog" | "DropCatalog" => return Ok(false),
            // Whoever may give a view away, in any catalog, can run SQL as its new owner.
            _ if operation.ends_with("Authorization") => return Ok(false),
            _ => {}
        }
        let mut of_catalog = TrinoName::default();
        let named = [
            &resource.table,
            &resource.schema,
            &resource.function,
            &resource.catalog_session_property,
        ];
        let name = match (named.into_iter().flatten().next(), &resource.catalog) {
            (Some(name), _) => &**name,
            (None, Some(catalog)) => {
                of_catalog.catalog_name.clone_from(&catalog.name);
                &of_catalog
            }
            (None, None) => return Ok(false),
        };
        let catalog = match place_of(&name.catalog_name, self.engine, user).await? {
            Place::System => return Ok(in_system(operation, name)),
            Place::Open => return Ok(true),
            Place::Nowhere => return Ok(false),
            Place::Ours(catalog) => catalog,
        };
        // Trino asks whether it may use a catalog before every listing too.
        let is_listing = operation.starts_with("Filter") || operation == "AccessCatalog";
        let decider = Decider {
            session: user.at(&catalog),
            name,
            audit: if is_listing {
                Audit::Nothing
            } else {
                Audit::Refusal
            },
        };
        let target = self.action.target_resource.table.as_deref();
        decider.decide(operation, resource, target).await
    }
}

impl Decider<'_> {
    async fn decide(
        &self,
        operation: &str,
        resource: &TrinoResource,
        target: Option<&TrinoName>,
    ) -> Result<bool> {
        use Privilege::*;
        let name = self.name;
        let is_described = name.schema_name == INFORMATION_SCHEMA;
        match operation {
            "AccessCatalog" | "FilterCatalogs" | "ShowSchemas" => self.may(Action::GetConfig).await,
            "FilterSchemas" | "ShowTables" | "FilterTables" | "ShowColumns" | "FilterColumns"
            | "SelectFromColumns"
                if is_described =>
            {
                self.may(Action::GetConfig).await
            }
            // Statistics tell of the rows that a filter hides.
            "SetCatalogSessionProperty" => Ok(!name.property_name.ends_with("statistics_enabled")),
            // The function `table_changes` would read a table without its filter.
            "ExecuteFunction" | "FilterFunctions" | "CreateViewWithExecuteFunction" => {
                Ok(name.schema_name == "system" && name.function_name == "bucket")
            }

            "FilterSchemas" | "ShowTables" | "ShowFunctions" | "ShowCreateSchema"
            | "CreateSchema" | "DropSchema" => self.on_schema(operation).await,

            "FilterTables" | "ShowColumns" | "FilterColumns" => self.is_listed().await,
            "ShowCreateTable" => self.shows_definition().await,
            "SelectFromColumns" | "CreateViewWithSelectFromColumns" => {
                let reading = in_our_catalog(&self.session, name, self.audit).await?;
                Ok(matches!(reading, Reading::Whole | Reading::Restricted(..)))
            }

            "InsertIntoTable" | "DeleteFromTable" | "TruncateTable" | "UpdateTableColumns" => {
                self.has(TableWriteData, Kind::Table).await
            }
            "ExecuteTableProcedure" => {
                let procedure = resource
                    .function
                    .as_ref()
                    .map(|function| function.function_name.to_lowercase());
                let is_known = procedure.is_some_and(|name| TABLE_PROCEDURES.contains(&&*name));
                Ok(is_known && self.has(TableWriteData, Kind::Table).await?)
            }
            "AddColumn" | "AlterColumn" | "DropColumn" | "RenameColumn" => {
                self.has(TableAddSchema, Kind::Table).await
            }
            "SetColumnComment" => Ok(self.has(TableAddSchema, Kind::Table).await?
                || self.has(ViewWriteProperties, Kind::View).await?),
            "SetTableProperties" | "SetTableComment" => {
                self.has(TableSetProperties, Kind::Table).await
            }
            "SetViewComment" => self.has(ViewWriteProperties, Kind::View).await,

            "CreateTable" => {
                self.on_table(|name| Action::Create(Kind::Table, name))
                    .await
            }
            "CreateView" => self.on_table(|name| Action::Create(Kind::View, name)).await,
            "DropTable" => {
                self.on_table(|name| Action::Drop(Kind::Table, name, Purge::KeepFiles))
                    .await
            }
            "DropView" => {
                self.on_table(|name| Action::Drop(Kind::View, name, Purge::KeepFiles))
                    .await
            }
            "RenameTable" => self.renames(Kind::Table, target).await,
            "RenameView" => self.renames(Kind::View, target).await,
            _ => Ok(false),
        }
    }

    async fn may(&self, action: Action<'_>) -> Result<bool> {
        match self.session.admit(self.audit.of(&action)).await {
            Ok(_) => Ok(true),
            Err(error) if is_refusal(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn on_table(&self, action: impl Fn(&TableName) -> Action<'_>) -> Result<bool> {
        match names::table(self.name) {
            Some(name) => self.may(action(&name)).await,
            None => Ok(false),
        }
    }

    /// Whether the user has a privilege on a table that does not restrict it, or on a view.
    async fn has(&self, privilege: Privilege, kind: Kind) -> Result<bool> {
        let Some(name) = names::table(self.name) else {
            return Ok(false);
        };
        let object = Object::Existing(kind, name);
        self.may(Action::ThroughEngine(privilege, &object)).await
    }

    async fn is_listed(&self) -> Result<bool> {
        Ok(self
            .on_table(|name| Action::Exists(Kind::Table, name))
            .await?
            || self
                .on_table(|name| Action::Exists(Kind::View, name))
                .await?)
    }

    /// The definition of a table has its folder and its properties.
    async fn shows_definition(&self) -> Result<bool> {
        Ok(self
            .has(Privilege::TableReadProperties, Kind::Table)
            .await?
            || self.has(Privilege::ViewReadProperties, Kind::View).await?)
    }

    async fn on_schema(&self, operation: &str) -> Result<bool> {
        let Some(namespace) = &names::namespace(&self.name.schema_name) else {
            return Ok(false);
        };
        let action = match operation {
            "CreateSchema" => Action::CreateNamespace(namespace),
            "DropSchema" => Action::DropNamespace(namespace),
            _ => Action::NamespaceExists(namespace),
        };
        self.may(action).await
    }

    async fn renames(&self, kind: Kind, target: Option<&TrinoName>) -> Result<bool> {
        match (&names::table(self.name), &target.and_then(names::table)) {
            (Some(from), Some(to)) => self.may(Action::Rename { kind, from, to }).await,
            _ => Ok(false),
        }
    }
}
