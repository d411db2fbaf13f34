//! The report that the server makes when it tries out a catalog's storage or connection, one step
//! at a time.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Serialize, ToSchema)]
pub struct CheckReport {
    /// No step failed.
    pub ok: bool,
    pub steps: Vec<CheckStep>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct CheckStep {
    /// What was tried, such as `write`.
    pub step: &'static str,
    pub status: StepStatus,
    /// What went wrong, or why the step was skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// What to do about a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum StepStatus {
    Passed,
    Failed,
    Skipped,
}

impl Default for CheckReport {
    fn default() -> Self {
        Self {
            ok: true,
            steps: Vec::new(),
        }
    }
}

impl CheckReport {
    /// Adds a step that was tried, and returns whether it passed. `fix` is kept only if it failed.
    pub fn record(
        &mut self,
        step: &'static str,
        outcome: Result<(), impl Display>,
        fix: &str,
    ) -> bool {
        match outcome {
            Ok(()) => {
                self.steps.push(CheckStep {
                    step,
                    status: StepStatus::Passed,
                    message: None,
                    fix: None,
                });
                true
            }
            Err(error) => {
                self.steps.push(CheckStep {
                    step,
                    status: StepStatus::Failed,
                    message: Some(error.to_string()),
                    fix: Some(fix.to_owned()),
                });
                self.ok = false;
                false
            }
        }
    }

    /// Adds steps that were not tried, each with `reason` as its message.
    pub fn skip(&mut self, steps: &[&'static str], reason: &str) {
        let skipped = |step: &&'static str| CheckStep {
            step,
            status: StepStatus::Skipped,
            message: Some(reason.into()),
            fix: None,
        };
        self.steps.extend(steps.iter().map(skipped));
    }
}
