//! Draws a table's totals of rows, bytes and files over time, as paths for SVG charts.

use serde::Serialize;

use nunatak_cli::present::overview::Snapshot;
use nunatak_text::display;

// The size of a chart in SVG units, which must fit inside the `viewBox` in `table.html`.
const WIDTH: f64 = 300.0;
const HEIGHT: f64 = 100.0;
/// The history spans this share of the width. The rest shows the latest total, whose step would
/// otherwise have no width.
const HISTORY_SHARE: f64 = 0.96;

#[derive(Serialize)]
pub struct Chart {
    title: &'static str,
    latest: String,
    highest: String,
    first_ms: i64,
    last_ms: i64,
    /// The `d` attribute of the SVG path.
    line: String,
}

/// Charts the current snapshot and its ancestors among `snapshots`, which are newest first. A total
/// that the table's writers have not recorded gets no chart.
pub fn charts(snapshots: &[Snapshot]) -> Vec<Chart> {
    let history = |total: fn(&Snapshot) -> Option<u64>| -> Vec<(i64, u64)> {
        snapshots
            .iter()
            .rev()
            .filter(|snapshot| snapshot.is_current_ancestor)
            .filter_map(|snapshot| Some((snapshot.timestamp_ms, total(snapshot)?)))
            .collect()
    };
    let rows = history(|snapshot| snapshot.total_records);
    let bytes = history(|snapshot| snapshot.total_bytes);
    let files = history(|snapshot| snapshot.total_data_files);
    let all = [
        draw("Rows", &rows, display::count),
        draw("Size", &bytes, display::size),
        draw("Data files", &files, display::count),
    ];
    all.into_iter().flatten().collect()
}

/// Draws pairs of a time and a total as steps, since a total holds until the next commit. `show`
/// formats a total for the labels.
fn draw(title: &'static str, points: &[(i64, u64)], show: fn(u64) -> String) -> Option<Chart> {
    let &(first_ms, first) = points.first()?;
    let &(last_ms, latest) = points.last()?;
    let highest = points.iter().map(|(_, total)| *total).max()?;
    let span = last_ms.saturating_sub(first_ms).max(1) as f64;
    let y = |total: u64| (HEIGHT * (1.0 - total as f64 / highest.max(1) as f64)).round();
    let mut steps: Vec<(f64, f64)> = Vec::new();
    for (time, total) in points {
        // Writers' clocks can disagree, but the line must never run backward.
        let earliest = steps.last().map_or(0.0, |(x, _)| *x);
        let x = (HISTORY_SHARE * WIDTH * time.saturating_sub(first_ms) as f64 / span)
            .round()
            .min(WIDTH)
            .max(earliest);
        // However long the history is, there is at most one step for each unit of width.
        steps.pop_if(|(last_x, _)| *last_x == x);
        steps.push((x, y(*total)));
    }
    let segments: String = steps.iter().map(|(x, y)| format!("H{x}V{y}")).collect();
    let line = format!("M0 {}{segments}H{WIDTH}", y(first));
    Some(Chart {
        title,
        latest: show(latest),
        highest: show(highest),
        first_ms,
        last_ms,
        line,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chart_never_runs_backward_and_has_a_bounded_size() {
        let chart = draw("", &[(0, 0), (50, 10), (40, 5), (100, 10)], display::count).unwrap();
        assert_eq!(chart.line, "M0 100H0V100H144V50H288V0H300");
        let long: Vec<_> = (0..100_000).map(|number| (number, number as u64)).collect();
        assert!(draw("", &long, display::count).unwrap().line.len() < 3000);
    }
}
