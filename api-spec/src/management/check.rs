//! The outcome of trying out a catalog's storage or connection.

use std::fmt::Display;

use serde::Serialize;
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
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
    /// Returns whether it passed.
    pub fn record(
        &mut self,
        step: &'static str,
        outcome: Result<(), impl Display>,
        fix: &str,
    ) -> bool {
        let status = if outcome.is_ok() {
            StepStatus::Passed
        } else {
            StepStatus::Failed
        };
        let message = outcome.err().map(|error| error.to_string());
        self.steps.push(CheckStep {
            step,
            status,
            fix: message.as_ref().map(|_| fix.to_owned()),
            message,
        });
        self.ok &= status == StepStatus::Passed;
        status == StepStatus::Passed
    }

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
