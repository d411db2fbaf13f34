//! What statistics say about a set of values: those of a column in a file, or those of a partition
//! field in a manifest.

use nunatak_metadata::schema::Primitive;
use nunatak_metadata::transform::Transform;

use super::condition::Condition;
use crate::datum::{Datum, is_float};
use crate::manifest_list::Summary;
use crate::statistics::ColumnStatistics;
use crate::transform;

/// Java does not compare a longer `in` list with bounds, and we do the same.
const LONGEST_COMPARED_SET: usize = 200;

pub(crate) struct Range<'a> {
    /// `lower` and `upper` bound the values other than null and NaN. `None` means unknown.
    pub lower: Option<Datum<'a>>,
    pub upper: Option<Datum<'a>>,
    pub may_have_null: bool,
    pub is_all_null: bool,
    may_have_nan: bool,
    is_all_nan: bool,
    /// Whether there may be a value that is neither null nor NaN.
    may_have_others: bool,
}

/// Decodes a lower and an upper bound, and discards both if they cannot be relied on.
fn bounds<'a>(
    lower: Option<&'a [u8]>,
    upper: Option<&'a [u8]>,
    ty: &Primitive,
) -> [Option<Datum<'a>>; 2] {
    let [lower, upper] = [lower, upper].map(|bound| Datum::from_bound(bound?, ty));
    // Java orders UUIDs as signed numbers and other writers order them as bytes, and a bound does
    // not say who wrote it. A lower bound of NaN bounds nothing.
    let is_unreliable =
        (*ty == Primitive::Uuid && lower != upper) || lower.as_ref().is_some_and(Datum::is_nan);
    if is_unreliable {
        [None, None]
    } else {
        [lower, upper]
    }
}

impl<'a> Range<'a> {
    pub fn of_column(column: &ColumnStatistics<'a>, ty: &Primitive) -> Self {
        let [lower, upper] = bounds(column.lower, column.upper, ty);
        let [is_all_null, is_all_nan] =
            [column.nulls, column.nans].map(|count| count.is_some() && count == column.values);
        Self {
            lower,
            upper,
            may_have_null: column.nulls != Some(0),
            is_all_null,
            may_have_nan: is_float(ty) && column.nans != Some(0),
            is_all_nan,
            may_have_others: !is_all_null && !is_all_nan,
        }
    }

    pub(super) fn of_summary(summary: &'a Summary, ty: &Primitive) -> Self {
        let [lower, upper] = bounds(summary.lower.as_deref(), summary.upper.as_deref(), ty);
        let has_nan = summary.has_nan == Some(true);
        let may_have_nan = is_float(ty) && summary.has_nan != Some(false);
        let may_have_others = summary.lower.is_some() || !(summary.has_null || has_nan);
        Self {
            lower,
            upper,
            may_have_null: summary.has_null,
            is_all_null: !may_have_others && !may_have_nan,
            may_have_nan,
            is_all_nan: !may_have_others && !summary.has_null,
            may_have_others,
        }
    }

    /// Returns the range of the values after a transform. Bounds survive only a transform that
    /// preserves order.
    pub(super) fn transformed(self, by: Transform, source: &Primitive) -> Self {
        let preserves_order = transform::preserves_order(by);
        let [lower, upper] = if preserves_order {
            [self.lower, self.upper].map(|bound| transform::apply(by, source, bound?))
        } else {
            [None, None]
        };
        Self {
            lower,
            upper,
            may_have_null: self.may_have_null || !preserves_order,
            ..self
        }
    }

    /// Whether some value in the range may pass the condition.
    pub(super) fn may_pass(&self, condition: &Condition) -> bool {
        let lower = self.lower.as_ref();
        let upper = self.upper.as_ref();
        let lower_bytes = lower.and_then(Datum::bytes);
        let upper_bytes = upper.and_then(Datum::bytes);
        let has_no_null_or_nan = !self.may_have_null && !self.may_have_nan;
        match condition {
            Condition::IsNull => self.may_have_null,
            Condition::NotNull => !self.is_all_null,
            Condition::IsNan => self.may_have_nan && !self.is_all_null,
            Condition::NotNan => !self.is_all_nan,
            Condition::NotIn(values) => {
                let is_listed = |only| values.binary_search_by(|value| value.cmp(only)).is_ok();
                let all_are_listed =
                    has_no_null_or_nan && lower == upper && lower.is_some_and(is_listed);
                !all_are_listed
            }
            Condition::NotStartsWith(prefix) => {
                let has_prefix = |bytes: &[u8]| bytes.starts_with(prefix);
                let all_have_prefix = has_no_null_or_nan
                    && lower_bytes.is_some_and(has_prefix)
                    && upper_bytes.is_some_and(has_prefix);
                !all_have_prefix
            }
            // The remaining conditions are judged only by the values other than null and NaN.
            _ if !self.may_have_others => false,
            Condition::Below(limit) => lower.is_none_or(|lower| lower < limit),
            Condition::AtMost(limit) => lower.is_none_or(|lower| lower <= limit),
            Condition::Above(limit) => upper.is_none_or(|upper| upper > limit),
            Condition::AtLeast(limit) => upper.is_none_or(|upper| upper >= limit),
            Condition::In(values) => {
                let below =
                    values.partition_point(|value| lower.is_some_and(|lower| value < lower));
                let first = values.get(below);
                values.len() > LONGEST_COMPARED_SET
                    || first.is_some_and(|first| upper.is_none_or(|upper| first <= upper))
            }
            Condition::StartsWith(prefix) => {
                lower_bytes.is_none_or(|lower| lower < &prefix[..] || lower.starts_with(prefix))
                    && upper_bytes.is_none_or(|upper| upper >= &prefix[..])
            }
        }
    }
}
