//! Describes what, beside a table and its catalog, decides whether a maintenance job will work.

use std::time::Duration;

use crate::{Config, features};

/// A cause of failure that lies in storage cannot be seen to go. So it is looked at again after
/// this many maintenance intervals.
const INTERVALS_TO_LOOK_AGAIN: u32 = 24;

/// The version and the settings of this process, as far as they concern maintenance.
#[derive(Debug, Clone)]
pub struct Setup {
    pub has_spark: bool,
    pub compaction_limit_bytes: u64,
    /// The least time between two of a policy's jobs on one table.
    pub interval: Duration,
    /// A text that changes whenever the same table may get other advice. It leaves out the memory,
    /// in which replicas often differ.
    pub advice_stamp: String,
    /// A text that changes whenever a job that has not worked may work now.
    pub job_stamp: String,
}

impl Setup {
    pub fn of(config: &Config) -> Self {
        let has_spark = config.spark.is_some();
        let advice_stamp = format!(
            "{} compaction={} spark={has_spark} limit={}",
            env!("CARGO_PKG_VERSION"),
            features::COMPACTION.require().is_ok(),
            config.compaction_limit_bytes,
        );
        Self {
            has_spark,
            compaction_limit_bytes: config.compaction_limit_bytes,
            interval: config.maintenance_interval,
            job_stamp: format!("{advice_stamp} memory={}", config.memory_limit.bytes()),
            advice_stamp,
        }
    }

    /// The time between two looks for work that has become due.
    pub fn round(&self) -> Duration {
        self.interval / super::schedule::ROUNDS
    }

    /// How long a finding holds if nothing is seen to change.
    pub fn time_to_look_again(&self) -> Duration {
        self.interval.saturating_mul(INTERVALS_TO_LOOK_AGAIN)
    }
}
