//! The manual's chart and table, which are made from the figures beside them.

use ibkit_testing::generated;
use serde_json::Value;

const FIGURES: &str = include_str!("../../../../docs/figures/ratios.json");

#[test]
fn the_chart_is_that_of_the_figures() {
    let drawn = crate::chart::draw(FIGURES).unwrap();
    assert!(drawn == include_str!("../../../../docs/figures/ratios.svg"), "draw it again");
}

#[test]
fn the_table_is_that_of_the_figures() -> anyhow::Result<()> {
    let time = |row: &Value, key| format!("{:.1}", row[key].as_f64().unwrap());
    let ratio = |row: &Value| {
        let [ratio, least, most] =
            [&row["ratio"], &row["spread"][0], &row["spread"][1]].map(|it| it.as_f64().unwrap());
        format!("{ratio:.2} ({least:.2}–{most:.2})")
    };
    let figures: Vec<Value> = serde_json::from_str(FIGURES)?;
    let rows = figures.as_chunks().0.iter().map(|[ring, safe, mutex]| {
        let cores = safe["cores"].as_str().map_or(String::new(), |cores| format!(", {cores}"));
        let case = format!("`{}`{cores}", safe["case"].as_str().unwrap());
        let (c, ours) = (time(safe, "c_ns"), |row| time(row, "rust_ns"));
        [case, c, ours(ring), ratio(ring), ours(safe), ratio(safe), ours(mutex), ratio(mutex)]
    });
    let head = ["Case", "C", "`ring`", "Ratio", "`safe`", "Ratio", "`mutex`", "Ratio"];
    generated::check("docs/performance.md", "ratios", &generated::table(head, rows))
}
