//! What statistics tell of many values: those of a column in a file, or of a partition field in a manifest.

use nunatak_metadata::schema::Primitive;
use nunatak_metadata::transform::Transform;

use super::test::Test;
use crate::datum::{Datum, is_float};
use crate::manifest_list::Summary;
use crate::statistics::ColumnStatistics;
use crate::transform;

/// Java compares no longer a list with bounds.
const LONGEST_COMPARED_SET: usize = 200;

pub(crate) struct Range<'a> {
    /// They bound the values other than null and NaN.
    pub lower: Option<Datum<'a>>,
    pub upper: Option<Datum<'a>>,
    pub may_have_null: bool,
    pub is_all_null: bool,
    may_have_nan: bool,
    is_all_nan: bool,
    may_have_others: bool,
}

fn bounds<'a>(
    lower: Option<&'a [u8]>,
    upper: Option<&'a [u8]>,
    of: &Primitive,
) -> [Option<Datum<'a>>; 2] {
    let [lower, upper] = [lower, upper].map(|bound| Datum::from_bound(bound?, of));
    // Java orders UUIDs as signed numbers and others as bytes, and a bound does not say who wrote it.
    let is_unreliable =
        (*of == Primitive::Uuid && lower != upper) || lower.as_ref().is_some_and(Datum::is_nan);
    if is_unreliable {
        [None, None]
    } else {
        [lower, upper]
    }
}

impl<'a> Range<'a> {
    pub fn of_column(column: &ColumnStatistics<'a>, of: &Primitive) -> Self {
        let [lower, upper] = bounds(column.lower, column.upper, of);
        let [is_all_null, is_all_nan] =
            [column.nulls, column.nans].map(|count| count.is_some() && count == column.values);
        Self {
            lower,
            upper,
            may_have_null: column.nulls != Some(0),
            is_all_null,
            may_have_nan: is_float(of) && column.nans != Some(0),
            is_all_nan,
            may_have_others: !is_all_null && !is_all_nan,
        }
    }

    pub(super) fn of_summary(summary: &'a Summary, of: &Primitive) -> Self {
        let [lower, upper] = bounds(summary.lower.as_deref(), summary.upper.as_deref(), of);
        let has_nan = summary.has_nan == Some(true);
        let may_have_nan = is_float(of) && summary.has_nan != Some(false);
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

    pub(super) fn transformed(self, by: Transform, source: &Primitive) -> Self {
        let keeps_order = transform::keeps_order(by);
        let [lower, upper] = [self.lower, self.upper]
            .map(|bound| transform::apply(by, source, bound.filter(|_| keeps_order)?));
        Self {
            lower,
            upper,
            may_have_null: self.may_have_null || !keeps_order,
            ..self
        }
    }

    pub(super) fn may_pass(&self, test: &Test) -> bool {
        let lower = self.lower.as_ref();
        let upper = self.upper.as_ref();
        let lower_bytes = lower.and_then(Datum::bytes);
        let upper_bytes = upper.and_then(Datum::bytes);
        let is_plain = !self.may_have_null && !self.may_have_nan;
        match test {
            Test::IsNull => self.may_have_null,
            Test::NotNull => !self.is_all_null,
            Test::IsNan => self.may_have_nan && !self.is_all_null,
            Test::NotNan => !self.is_all_nan,
            Test::NotIn(values) => {
                !(is_plain
                    && lower == upper
                    && lower.is_some_and(|only| {
                        values.binary_search_by(|value| value.cmp(only)).is_ok()
                    }))
            }
            Test::NotStartsWith(prefix) => {
                !(is_plain
                    && [lower_bytes, upper_bytes]
                        .iter()
                        .all(|bound| bound.is_some_and(|bytes| bytes.starts_with(prefix))))
            }
            _ if !self.may_have_others => false,
            Test::Below(limit) => lower.is_none_or(|lower| lower < limit),
            Test::AtMost(limit) => lower.is_none_or(|lower| lower <= limit),
            Test::Above(limit) => upper.is_none_or(|upper| upper > limit),
            Test::AtLeast(limit) => upper.is_none_or(|upper| upper >= limit),
            Test::In(values) => {
                let first = values
                    .get(values.partition_point(|value| lower.is_some_and(|lower| value < lower)));
                values.len() > LONGEST_COMPARED_SET
                    || first.is_some_and(|first| upper.is_none_or(|upper| first <= upper))
            }
            Test::StartsWith(prefix) => {
                lower_bytes.is_none_or(|lower| lower < &prefix[..] || lower.starts_with(prefix))
                    && upper_bytes.is_none_or(|upper| upper >= &prefix[..])
            }
        }
    }
}
