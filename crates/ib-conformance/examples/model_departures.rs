//! Runs some cases on each model of the embedded device, and prints where a model departs from the
//! rule. Each argument chooses the cases that have it in their names; the default is `bad-`.
//!
//!     cargo run -p ib-conformance --example model_departures [FILTER...]

use std::process::ExitCode;
use std::{env, io};

use ib_conformance::{Model, Suite};

fn main() -> io::Result<ExitCode> {
    let filters = Vec::from_iter(env::args().skip(1));
    let filters = if filters.is_empty() { vec!["bad-".into()] } else { filters };
    let suite = filters.iter().fold(Suite::on_fabric(|fabric| fabric.device()), Suite::filter);
    let mut status = ExitCode::SUCCESS;
    for (name, model) in [("ipath", Model::IPATH), ("connectx", Model::CONNECTX)] {
        let report = suite.clone().model(model).run()?;
        println!("{name}: {} of {} cases passed", report.passed, report.cases.len());
        for (departure, description) in &report.departures {
            println!("  {departure}: {description}");
        }
        for case in report.failures() {
            println!("{case}");
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}
