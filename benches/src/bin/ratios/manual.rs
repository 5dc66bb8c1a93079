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
fn the_tables_are_those_of_the_figures() -> anyhow::Result<()> {
    let number = |value: &Value, places: usize| format!("{:.places$}", value.as_f64().unwrap());
    let figures: Vec<Value> = serde_json::from_str(FIGURES)?;
    for (peer, third) in [("mlx5", "`rdmacore`"), ("ipath", "`mutex`")] {
        let cases = figures.as_chunks::<3>().0.iter().filter(|layers| layers[0]["peer"] == peer);
        let rows = cases.map(|layers @ [_, safe, _]| {
            let cores = safe["cores"].as_str().map_or(String::new(), |cores| format!(", {cores}"));
            let mut c = number(&safe["c_ns"], 1);
            let [ring, mut ours, third] = layers.each_ref().map(|it| {
                format!("{} (**{}**)", number(&it["rust_ns"], 1), number(&it["ratio"], 2))
            });
            if peer == "mlx5" {
                c += &format!(" / {}", number(&safe["single_threaded_c_ns"], 1));
                ours = ours
                    .replace(')', &format!(" / {})", number(&safe["single_threaded_ratio"], 2)));
            }
            [format!("`{}`{cores}", safe["case"].as_str().unwrap()), c, ring, ours, third]
        });
        let table = generated::table(["Case", "C", "`ring`", "`safe`", third], rows);
        generated::check("docs/performance.md", peer, &table)?;
    }
    Ok(())
}
