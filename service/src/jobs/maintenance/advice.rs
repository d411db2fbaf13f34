//! Sorts the jobs that a table needs into those that will work, which are *advice*, and those that
//! will not, which are *obstacles*.
//!
//! It knows no rules of its own. It asks what the job would ask, the cheapest first: the catalog's
//! settings, the compaction's selection of files, and the custody check. What only a run can show is
//! taken from the hindrance that the last job has left.

use std::sync::Arc;

use nunatak_api_spec::management::{
    ALLOW_MAINTENANCE, HealthReport, MaintenanceOperation, Obstacle,
};
use nunatak_catalog::custody::Denial;
use nunatak_catalog::{Document, Error, Kind, Result, TableName};
use nunatak_manifests::{Manifests, Need, Survey, keeps_to_its_folders};
use nunatak_store::{Hindrance, Securable, Store};

use super::ending::next_step;
use super::table::Table;
use crate::catalogs::OpenCatalog;
use crate::features;
use crate::jobs::{Setup, is_outage};
use crate::policy::operation_of;

/// A table whose last job has failed comes before any that only has too many files.
const SEVERITY_OF_FAILURE: i64 = 1 << 40;

/// Advises on one table.
pub struct Adviser<'a> {
    table: Table<'a>,
    object: Securable,
    setup: &'a Setup,
}

/// One version of the table, with what has been counted in it.
pub struct Surveyed {
    pub document: Arc<Document>,
    pub manifests: Manifests,
    pub survey: Survey,
}

pub struct Assessment {
    pub report: HealthReport,
    /// 0 for a healthy table. The higher, the worse.
    pub severity: i64,
}

impl<'a> Adviser<'a> {
    pub fn new(
        store: &'a Store,
        catalog: Arc<OpenCatalog>,
        setup: &'a Setup,
        name: &TableName,
        object: Securable,
    ) -> Result<Self> {
        Ok(Self {
            table: Table::to_inspect(store, catalog, name)?,
            object,
            setup,
        })
    }

    /// The most data that one compaction reads.
    pub fn compaction_limit_bytes(&self) -> u64 {
        self.setup.compaction_limit_bytes
    }

    /// Reads the table as a job would, with the catalog's own storage settings.
    pub(in crate::jobs) async fn survey(&self) -> Result<Surveyed> {
        let version = self.table.load().await?;
        let row = self.table.row().await?;
        let is_external = self.table.catalog_record().is_external();
        if !is_external && row.is_none_or(|row| row.id != self.object.id()) {
            return Err(Error::no_such(Kind::Table, &self.table.name));
        }
        let document = Arc::clone(version.document());
        let manifests = version.manifests;
        let limit = self.compaction_limit_bytes();
        let mut survey =
            Survey::in_background(Arc::clone(&document), manifests.clone(), limit).await?;
        survey.health.metadata_bytes = version.metadata_bytes;
        Ok(Surveyed {
            document,
            manifests,
            survey,
        })
    }

    /// `cleared` holds the operations that the last inspection has advised. They have passed the
    /// whole custody check, which lists many folders, and now get only its first step.
    pub async fn assess(
        &self,
        surveyed: Surveyed,
        cleared: &[MaintenanceOperation],
    ) -> Result<Assessment> {
        let mut hindrances = self.hindrances(&surveyed.document).await?;
        let mut report = HealthReport::default();
        report.health = surveyed.survey.health.clone();
        let mut gain = 0;
        for need in &surveyed.survey.needs {
            let operation = need.advice.operation;
            if operation == MaintenanceOperation::ExpireSnapshots
                && self.has_expiry_policy().await?
            {
                continue;
            }
            gain += need.gain.max(1);
            let hindrance = hindrances
                .iter()
                .find(|hindrance| hindrance.obstacle.operation == operation);
            let obstacle = match hindrance {
                Some(hindrance) => Some(hindrance.obstacle.clone()),
                None => self.obstacle(need, &surveyed, cleared).await?,
            };
            match obstacle {
                Some(obstacle) => report.obstacles.push(obstacle),
                None => report.health.advice.push(need.advice.clone()),
            }
        }

        hindrances.retain(|hindrance| hindrance.is_failure);
        let mut severity = gain.min(SEVERITY_OF_FAILURE.unsigned_abs() - 1) as i64;
        if !hindrances.is_empty() {
            severity += SEVERITY_OF_FAILURE;
        }
        let failures = hindrances.into_iter().map(|hindrance| hindrance.obstacle);
        report.obstacles.extend(failures);
        report.obstacles.sort_by_key(|obstacle| obstacle.operation);
        report.obstacles.dedup_by_key(|obstacle| obstacle.operation);
        Ok(Assessment { report, severity })
    }

    /// Whether a policy decides which snapshots stay, even by being switched off. An expiry on request
    /// goes by the table's own retention, and would delete what the policy keeps.
    async fn has_expiry_policy(&self) -> Result<bool> {
        let applicable = self.table.store.applicable_policies(&self.object).await?;
        let mut operations = applicable
            .iter()
            .map(|each| operation_of(&each.policy.policy_type).ok());
        Ok(operations.any(|operation| operation == Some(MaintenanceOperation::ExpireSnapshots)))
    }

    /// Returns what would hinder the next job as it has hindered the last.
    async fn hindrances(&self, document: &Document) -> Result<Vec<Hindrance>> {
        let changed_ms = document.table()?.last_updated_ms();
        let version = self.table.catalog_record().revision.entity_version;
        let mut hindrances = self
            .table
            .store
            .hindrances_of(self.object.id(), version)
            .await?;
        hindrances.retain(|hindrance| {
            // Only a compaction is bound to skip the same work again. The other jobs find new work
            // as snapshots and files grow old.
            let would_recur = hindrance.is_failure
                || hindrance.obstacle.operation == MaintenanceOperation::Compact;
            let ended_ms = hindrance.holds_until_commit_after_ms;
            would_recur && ended_ms.is_none_or(|ended_ms| changed_ms <= ended_ms)
        });
        Ok(hindrances)
    }

    async fn obstacle(
        &self,
        need: &Need,
        surveyed: &Surveyed,
        cleared: &[MaintenanceOperation],
    ) -> Result<Option<Obstacle>> {
        let operation = need.advice.operation;
        let obstacle = |cause: &str, next_step: &str| {
            let reason = format!("{}. {cause}", need.advice.reason);
            Ok(Some(Obstacle::new(operation, reason, next_step.into())))
        };
        let catalog = self.table.catalog_record();
        if let Err(error) = catalog.check_allows_maintenance() {
            let next_step = format!(
                "Unless another system maintains the catalog's tables, set {ALLOW_MAINTENANCE}=true"
            );
            return obstacle(&error.message, &next_step);
        }
        if operation == MaintenanceOperation::Compact
            && let Err(error) = features::COMPACTION.require()
        {
            return obstacle(&error.message, "Use a build that has the feature");
        }
        let origin = self.table.row().await?.and_then(|row| row.origin);
        if origin.is_some_and(|origin| origin.read_only) {
            let cause = "The table is a read-only copy of one in another catalog";
            return obstacle(cause, "Finish its import with a release");
        }
        if !need.obstacles.is_empty() {
            let cause = format!("They would be skipped, since {}", need.obstacles.join("; "));
            if !self.setup.has_spark {
                return obstacle(&cause, "Set NUNATAK_SPARK_CONNECT to have Spark do it");
            }
            let document = Arc::clone(&surveyed.document);
            if !keeps_to_its_folders(document, surveyed.manifests.clone()).await? {
                let next_step = "Compact it with an engine. Spark is not given a table with files \
                                 outside its folders";
                return obstacle(&cause, next_step);
            }
        }
        match self.check_custody(operation, cleared).await {
            Ok(()) => Ok(None),
            Err(error) if is_outage(&error) => Err(error),
            Err(error) => obstacle(&error.message, &next_step(&error, catalog.name.as_str())),
        }
    }

    async fn check_custody(
        &self,
        operation: MaintenanceOperation,
        cleared: &[MaintenanceOperation],
    ) -> Result<()> {
        let version = self.table.load().await?;
        let subject = self.table.subject(&version);
        let custodian = &self.table.custodian;
        let verdict = custodian.foresee(operation, &subject, cleared.contains(&operation));
        verdict.await.map_err(Denial::into_error)
    }
}
