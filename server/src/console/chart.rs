//! A table's totals over time, as paths for an SVG picture.

use serde::Serialize;

use nunatak_cli::present::overview::Snapshot;
use nunatak_text::display;

/// The picture's own units, as `table.html` has them.
const WIDTH: f64 = 300.0;
const HEIGHT: f64 = 100.0;

#[derive(Serialize)]
pub struct Chart {
    title: &'static str,
    latest: String,
    highest: String,
    first_ms: i64,
    last_ms: i64,
    line: String,
}

/// `snapshots` are newest first. A total that the writers have not recorded gets no chart.
pub fn charts(snapshots: &[Snapshot]) -> Vec<Chart> {
    let chart = |title, total: fn(&Snapshot) -> Option<u64>, show| {
        let lineage = snapshots
            .iter()
            .rev()
            .filter(|snapshot| snapshot.is_current_ancestor);
        draw(
            title,
            &lineage
                .filter_map(|snapshot| Some((snapshot.timestamp_ms, total(snapshot)?)))
                .collect::<Vec<_>>(),
            show,
        )
    };
    let all = [
        chart(
            "Rows",
            |snapshot| snapshot.total_records,
            display::count as fn(u64) -> String,
        ),
        chart("Size", |snapshot| snapshot.total_bytes, display::size),
        chart(
            "Data files",
            |snapshot| snapshot.total_data_files,
            display::count,
        ),
    ];
    all.into_iter().flatten().collect()
}

/// In steps, since a total holds until the next commit. The last gets a step of its own, so that it shows.
fn draw(title: &'static str, points: &[(i64, u64)], show: fn(u64) -> String) -> Option<Chart> {
    let &(first_ms, first) = points.first()?;
    let &(last_ms, latest) = points.last()?;
    let highest = points.iter().map(|(_, total)| *total).max()?;
    let span = last_ms.saturating_sub(first_ms).max(1) as f64;
    let y = |total: u64| (HEIGHT * (1.0 - total as f64 / highest.max(1) as f64)).round();
    let mut steps: Vec<(f64, f64)> = Vec::new();
    for (time, total) in points {
        let earliest = steps.last().map_or(0.0, |(x, _)| *x);
        let x = (0.96 * WIDTH * time.saturating_sub(first_ms) as f64 / span)
            .round()
            .min(WIDTH)
            .max(earliest);
        // However long the history, there is one step for each unit of width.
        steps.pop_if(|(last_x, _)| *last_x == x);
        steps.push((x, y(*total)));
    }
    let line = format!(
        "M0 {}{}H{WIDTH}",
        y(first),
        steps
            .iter()
            .map(|(x, y)| format!("H{x}V{y}"))
            .collect::<String>()
    );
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
