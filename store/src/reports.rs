//! Stores the latest metrics reports that engines have sent for each table.

use nunatak_api_spec::management::{MetricsReport, ReportType};
use nunatak_catalog::Result;
use uuid::Uuid;

use crate::db::{DbResult, params, to_json};
use crate::{Securable, Store, shadows};

/// How many reports of each type a table keeps. The types are counted separately, so that frequent
/// scans do not push out rare commits.
const KEPT: i64 = 100;

/// The part of the store that keeps one table's metrics reports.
pub struct Reports<'a> {
    store: &'a Store,
    table: &'a Securable,
}

impl<'a> Reports<'a> {
    pub fn new(store: &'a Store, table: &'a Securable) -> Self {
        Self { store, table }
    }

    /// Stores a report, and deletes the oldest of its type beyond the number that is kept.
    pub async fn add(&self, report: &MetricsReport) -> Result<()> {
        let table = self.table.id();
        let report_type = report.report_type.as_str();
        let mut tx = self.store.db().begin().await?;
        shadows::ensure(&mut tx, self.table).await?;
        let insert = "INSERT INTO metrics_reports VALUES ($1, $2, $3, $4)";
        let json = to_json(report)?;
        let values = params![table, report_type, Uuid::now_v7(), &json];
        match tx.execute(insert, values).await {
            // The table has just been dropped, and its reports with it.
            Err(error) if error.is_broken_reference() => return Ok(()),
            outcome => outcome?,
        };
        let trim = "DELETE FROM metrics_reports
                    WHERE tabular_id = $1 AND report_type = $2
                      AND id <= (SELECT id FROM metrics_reports
                                 WHERE tabular_id = $1 AND report_type = $2
                                 ORDER BY id DESC LIMIT 1 OFFSET $3)";
        tx.execute(trim, params![table, report_type, KEPT]).await?;
        tx.commit().await
    }

    /// Returns the reports, newest first, optionally of only one type.
    pub async fn list(&self, only: Option<ReportType>) -> Result<Vec<MetricsReport>> {
        let sql = "SELECT report
                   FROM metrics_reports
                   WHERE tabular_id = $1 AND (report_type = $2 OR $2 IS NULL)
                   ORDER BY id DESC";
        let rows = self
            .store
            .db()
            .fetch(sql, params![self.table.id(), only.map(ReportType::as_str)])
            .await?;
        Ok(rows
            .iter()
            .map(|row| row.json("report"))
            .collect::<DbResult<_>>()?)
    }
}
