//! Gathers the rows of several listings, of which the caller may be refused some.

use reqwest::StatusCode;
use serde::Serialize;

use crate::error::{CommandError, Result};
use crate::output::{Output, remark};

/// The rows so far, and the refusals. A list that is empty for lack of a privilege must not pass
/// for one that has nothing to show.
pub struct Gathered<T> {
    pub rows: Vec<T>,
    refusals: Vec<CommandError>,
    has_answer: bool,
}

impl<T> Default for Gathered<T> {
    fn default() -> Self {
        Self {
            rows: Vec::new(),
            refusals: Vec::new(),
            has_answer: false,
        }
    }
}

impl<T: Serialize> Gathered<T> {
    /// Takes the outcome of one listing. Any error but a refusal is returned.
    pub fn add(&mut self, listing: Result<Vec<T>>) -> Result<()> {
        match listing {
            Ok(rows) => {
                self.has_answer = true;
                self.rows.extend(rows);
            }
            Err(error) if error.has_status(StatusCode::FORBIDDEN) => self.refusals.push(error),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Prints the rows, says what was refused, and returns the rows. If there is nothing but
    /// refusals, it fails with the first.
    pub fn show<const N: usize>(
        mut self,
        output: Output,
        headings: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Result<Vec<T>> {
        if !self.has_answer && self.rows.is_empty() && !self.refusals.is_empty() {
            return Err(self.refusals.swap_remove(0));
        }
        let is_complete = self.has_answer && self.refusals.is_empty();
        if is_complete || output.is_json || !self.rows.is_empty() {
            output.list(&self.rows, headings, row);
        } else {
            remark("There are none that you may see.");
        }
        for refusal in &self.refusals {
            remark(&format!("Some may be missing: {refusal}"));
        }
        Ok(self.rows)
    }
}
