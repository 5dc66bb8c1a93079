//! The chart in the manual: a row for each case on a ConnectX, and a mark for each layer's ratio.

use std::fmt::Write;

use anyhow::{Context, Result};
use serde_json::Value;

/// Each layer's name in the JSON, its caption, and its mark: a colour and a path around the origin.
const LAYERS: [(&str, &str, &str, &str); 3] = [
    ("ring", "ring", "#0072b2", "M-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0"),
    ("safe", "safe", "#d55e00", "M0-6l6 6-6 6-6-6z"),
    ("rdmacore", "safe, through libibverbs", "#8a8a8a", "M-3-3h6v6h-6z"),
];
/// The axis runs from 2^-3 to 2^4.
const POWERS: (i32, i32) = (-3, 4);
const LEFT: f64 = 160.0;
const OCTAVE: f64 = 80.0;
const TOP: usize = 70;
const ROW: usize = 22;

fn x(ratio: f64) -> f64 {
    LEFT + (ratio.log2().clamp(POWERS.0.into(), POWERS.1.into()) - f64::from(POWERS.0)) * OCTAVE
}

/// Draws the output of `--json` as SVG.
pub(crate) fn draw(json: &str) -> Result<String> {
    let (mut cases, mut marks) = (Vec::new(), String::new());
    for row in serde_json::from_str::<Vec<Value>>(json)?.iter().filter(|row| row["peer"] == "mlx5")
    {
        let text = |key| row[key].as_str().with_context(|| format!("{row} has no {key}"));
        let (case, layer) = (text("case")?, text("layer")?);
        if cases.last().is_none_or(|last: &String| last != case) {
            cases.push(case.into());
        }
        let ratio = row["ratio"].as_f64().filter(|it| *it > 0.0);
        let ratio = ratio.with_context(|| format!("{row} has no ratio"))?;
        mark(&mut marks, layer, x(ratio), TOP + ROW * (cases.len() - 1))?;
    }

    let (right, bottom) = (x(f64::MAX), TOP + ROW * cases.len());
    let (width, height, mut svg) = (right + 30.0, bottom + 30, String::new());
    write!(svg, r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" "#)?;
    writeln!(svg, r#"font-family="sans-serif" font-size="13">"#)?;
    writeln!(svg, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
    label(&mut svg, "Speed against stock libmlx5: its time over ours", (LEFT, 16), "start")?;
    for (column, (layer, caption, ..)) in (0..).zip(LAYERS) {
        let left = LEFT + 6.0 + 70.0 * f64::from(column);
        mark(&mut svg, layer, left, 40)?;
        label(&mut svg, caption, (left + 12.0, 40), "start")?;
    }
    for ratio in (POWERS.0..=POWERS.1).map(|power| 2_f64.powi(power)) {
        let (colour, x) = (if ratio == 1.0 { "black" } else { "#ccc" }, x(ratio));
        writeln!(svg, r#"<path d="M{x} {}V{}" stroke="{colour}"/>"#, TOP - 12, bottom - 8)?;
        label(&mut svg, &format!("{ratio}×"), (x, bottom + 6), "middle")?;
    }
    for (case, y) in cases.iter().zip((TOP..).step_by(ROW)) {
        writeln!(svg, r##"<path d="M{LEFT} {y}H{right}" stroke="#eee"/>"##)?;
        label(&mut svg, case, (LEFT - 12.0, y), "end")?;
    }
    Ok(svg + &marks + "</svg>\n")
}

fn mark(svg: &mut String, layer: &str, x: f64, y: usize) -> Result<()> {
    let found = LAYERS.iter().find(|(name, ..)| *name == layer);
    let (_, _, colour, path) = found.with_context(|| format!("there is no layer {layer:?}"))?;
    Ok(writeln!(svg, r#"<path transform="translate({x:.1} {y})" d="{path}" fill="{colour}"/>"#)?)
}

/// Centres the text on `y`.
fn label(svg: &mut String, text: &str, (x, y): (f64, usize), anchor: &str) -> Result<()> {
    let text = text.replace('&', "&amp;").replace('<', "&lt;");
    Ok(writeln!(svg, r#"<text x="{x}" y="{}" text-anchor="{anchor}">{text}</text>"#, y + 4)?)
}
