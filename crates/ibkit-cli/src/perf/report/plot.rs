//! The SVG: latency and bandwidth by size, and the distribution of latency where there are few sizes.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::Report;
use super::table::{Unit, time};
use crate::perf::row::Row;
use crate::perf::size::Bytes;

const WIDTH: u32 = 900;
const CHART_HEIGHT: u32 = 380;
const LINE_HEIGHT: u32 = 18;
/// Okabe and Ito's, which stay apart for colour-blind readers.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

/// An axis is linear in the values that are plotted, which may be logarithms.
struct Axis {
    name: &'static str,
    label: fn(&f64) -> String,
}

const SIZE: Axis =
    Axis { name: "message size", label: |it| whole(*it, |it| Bytes(1 << it).to_string()) };
const TIME: Axis = Axis { name: "latency", label: |it| time(10f64.powf(*it)) };
/// In nines, as HdrHistogram's plots have it.
const PERCENTILE: Axis = Axis {
    name: "percentile",
    label: |it| {
        whole(*it, |nines| {
            format!("{:.*}%", nines.saturating_sub(2), 100.0 - 100.0 * 0.1f64.powi(nines as i32))
        })
    },
};

/// Labels only whole numbers.
fn whole(value: f64, label: impl Fn(usize) -> String) -> String {
    let is_whole = value > -0.5 && (value - value.round()).abs() < 1e-6;
    if is_whole { label(value.round() as usize) } else { String::new() }
}

struct Chart {
    title: &'static str,
    axes: [Axis; 2],
    /// Each has a name and its points.
    lines: Vec<(String, Vec<(f64, f64)>)>,
    from_zero: bool,
}

pub(super) fn render(report: &Report<'_>) -> Result<String> {
    let mut charts = charts(&report.results, report.args.unit());
    charts.retain(|chart| !chart.lines.is_empty());
    let mut notes = report.preamble();
    notes.extend(report.warnings.iter().map(|it| format!("warning: {it}")));

    let (mut svg, above) = (String::new(), charts.len() as u32 * CHART_HEIGHT);
    let size = (WIDTH, above + (notes.len() as u32 + 1) * LINE_HEIGHT);
    let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    page.fill(&WHITE)?;
    let (upper, lower) = page.split_vertically(above);
    for (chart, area) in charts.iter().zip(upper.split_evenly((charts.len().max(1), 1))) {
        chart.draw(&area)?;
    }
    for (index, note) in (0..).zip(&notes) {
        lower.draw_text(note, &("sans-serif", 14).into(), (20, index * LINE_HEIGHT as i32))?;
    }
    page.present()?;
    drop((page, upper, lower));
    Ok(svg)
}

fn charts(rows: &[Row], unit: Unit) -> Vec<Chart> {
    let (mut latency, mut bandwidth, mut distribution) = (Vec::new(), Vec::new(), Vec::new());
    for rows in rows.chunk_by(|a, b| a.test == b.test) {
        let by_size = |figure: &dyn Fn(&Row) -> f64| {
            rows.iter().map(|row| ((row.size.bytes() as f64).log2(), figure(row))).collect()
        };
        let test = rows[0].test;
        if test.is_stream() {
            bandwidth.push((test.to_string(), by_size(&|it| it.figures.gb_per_s * unit.scale)));
        } else if rows.len() > 2 {
            latency.push((format!("{test} median"), by_size(&|it| it.figures.median_ns.log10())));
            latency.push((format!("{test} p99"), by_size(&|it| it.figures.p99_ns.log10())));
        } else {
            distribution.extend(rows.iter().map(|row| (row.to_string(), percentiles(row))));
        }
    }
    let rate = Axis { name: unit.name, label: |it| format!("{}", (it * 1e6).round() / 1e6) };
    vec![
        Chart { title: "Latency", axes: [SIZE, TIME], lines: latency, from_zero: false },
        Chart {
            title: "Distribution of latency",
            axes: [PERCENTILE, TIME],
            lines: distribution,
            from_zero: false,
        },
        Chart { title: "Bandwidth", axes: [SIZE, rate], lines: bandwidth, from_zero: true },
    ]
}

/// The longest sample stands at half its own share from the end, which is infinitely far.
fn percentiles(row: &Row) -> Vec<(f64, f64)> {
    let least_share = 0.5 / row.figures.iters as f64;
    let nines = |percentile: f64| -(1.0 - percentile / 100.0).max(least_share).log10();
    let buckets = row.figures.histogram.iter().map(|it| (nines(it.percentile), it.ns.log10()));
    [(0.0, row.figures.min_ns.log10())].into_iter().chain(buckets).collect()
}

impl Chart {
    fn draw(&self, area: &DrawingArea<SVGBackend<'_>, Shift>) -> Result<()> {
        let range = |part: fn(&(f64, f64)) -> f64| {
            let values = self.lines.iter().flat_map(|it| &it.1).map(part);
            values.fold((f64::MAX, f64::MIN), |(low, high), it| (low.min(it), high.max(it)))
        };
        let ((left, right), (bottom, top)) = (range(|it| it.0), range(|it| it.1));
        let heights = if self.from_zero { 0.0..top * 1.1 } else { bottom - 0.1..top + 0.1 };
        let mut chart = ChartBuilder::on(area)
            .caption(self.title, ("sans-serif", 22))
            .margin(20)
            .margin_right(50)
            .x_label_area_size(45)
            .y_label_area_size(85)
            .build_cartesian_2d(left.floor()..right.ceil().max(left.floor() + 1.0), heights)?;
        let [x, y] = &self.axes;
        chart
            .configure_mesh()
            .x_labels(13)
            .max_light_lines(0)
            .label_style(("sans-serif", 15))
            .x_desc(x.name)
            .y_desc(y.name)
            .x_label_formatter(&x.label)
            .y_label_formatter(&y.label)
            .draw()?;
        for ((name, points), colour) in self.lines.iter().zip(COLOURS.iter().cycle()) {
            let style = colour.stroke_width(2);
            chart
                .draw_series(LineSeries::new(points.clone(), style).point_size(2))?
                .label(name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::UpperLeft).label_font(("sans-serif", 15));
        Ok(legend.background_style(WHITE.mix(0.8)).draw()?)
    }
}
