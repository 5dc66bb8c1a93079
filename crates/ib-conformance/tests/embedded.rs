//! The suite on the embedded device, from a test runner with several threads.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use anyhow::Result;
use ib_conformance::{Departure, Driver, Report, Status, Suite, case_names};
use ib_soft::{Fabric, Link, Model};
use ibkit_testing::{generated, needs, require};

/// What the device lacks, and what takes root or minutes.
const OPTIONAL: [&str; 3] = ["window/", "seteuid", "cm/disconnect-ignored"];
const OWN_PROCESS: [&str; 5] = ["lifetime/", "fork/", "memlock/", "seteuid", "cm/peer-killed"];

/// The same for `connectx`.
const OPTIONAL_ON_CONNECTX: [&str; 4] =
    ["cq/overflow", "srq/resize", "seteuid", "cm/disconnect-ignored"];

/// Every case has passed, but for those that may be skipped.
fn passes_without(report: &Report, skipped: &[&str]) -> Result<()> {
    report.assert_passed();
    assert_eq!(Vec::from_iter(report.cases.iter().map(|case| case.name)), case_names(&[])?);
    for case in report.cases.iter().filter(|case| case.status == Status::Skipped) {
        assert!(skipped.iter().any(|it| case.name.starts_with(it)), "{case}");
    }
    assert!(report.provider != "ipath" || report.departures.is_empty(), "{report}");
    Ok(())
}

#[test]
fn it_passes_on_threads_and_skips_what_needs_a_process() -> Result<()> {
    let report = Suite::on_fabric(Fabric::device).run()?;
    for case in &report.cases {
        let says_so = case.reason.as_ref().is_some_and(|it| it.contains("a process of its own"));
        assert_eq!(says_so, OWN_PROCESS.iter().any(|it| case.name.starts_with(it)), "{case}");
    }
    passes_without(&report, &[&OPTIONAL[..], &OWN_PROCESS].concat())
}

#[test]
fn it_passes_in_reruns_of_the_test() -> Result<()> {
    let suite = Suite::on_fabric(Fabric::device).rerun_test();
    passes_without(&suite.run()?, &OPTIONAL)?;
    // A rerun would stop at the first call.
    assert!(suite.run().unwrap_err().to_string().contains("works once"));
    Ok(())
}

#[test]
fn it_passes_on_roce() -> Result<()> {
    require!(needs::slow(), Ok(()));
    let suite = Suite::on_fabric(Fabric::device).model(Model::IPATH.on(Link::Roce));
    passes_without(&suite.rerun_test().run()?, &OPTIONAL)
}

fn passes_on_connectx(link: Link, delayed: bool) -> Result<()> {
    let suite = Suite::on_fabric(Fabric::device).model(Model::CONNECTX.on(link));
    let report = suite.delayed(delayed).rerun_test().run()?;
    assert_eq!((report.driver, &*report.provider), (Driver::Embedded, "mlx5"));
    passes_without(&report, &OPTIONAL_ON_CONNECTX)
}

#[test]
fn it_passes_on_connectx() -> Result<()> {
    require!(needs::slow(), Ok(()));
    passes_on_connectx(Link::InfiniBand, false)
}

#[test]
fn it_passes_on_connectx_with_roce_and_delays() -> Result<()> {
    require!(needs::slow(), Ok(()));
    passes_on_connectx(Link::Roce, true)
}

/// A physical ConnectX is checked as an unknown driver.
#[test]
fn an_unknown_driver_may_do_whatever_connectx_does() {
    for departure in Departure::ALL.iter().filter(|it| it.drivers().contains(&"connectx")) {
        assert!(departure.drivers().contains(&"unknown"), "{departure}");
    }
}

#[test]
fn a_given_device_is_the_one_that_is_checked() -> Result<()> {
    let fabric = Fabric::private()?;
    let suite = Suite::new(fabric.device()).filter("success/read").filter("cm/listen");
    let report = suite.run()?;
    assert_eq!((report.driver, report.passed, report.skipped), (Driver::Other, 1, 1));

    fabric.set_port_active(false)?;
    let refusal = suite.run().unwrap_err().to_string();
    assert!(refusal.starts_with("cannot check soft0: port 1 of soft0 is DOWN"), "{refusal}");
    Ok(())
}

#[test]
fn filters_and_skips_choose_cases() -> Result<()> {
    let (suite, mut text) = (Suite::on_fabric(Fabric::device), Vec::new());
    let report = suite.clone().filter("remote-range/").skip("range/read").run_to(&mut text)?;
    let expected = "soft0 port 1 through ipath (the embedded device)\n\n\
        ok    remote-range/write\n\
        skip  remote-range/read\n        the caller has left it out\n\n\
        1 passed, 0 failed, 1 skipped\n";
    assert_eq!([String::from_utf8(text)?, format!("{report}\n")], [expected; 2]);
    for mistyped in [suite.clone().filter("sucess"), suite.skip("sucess")] {
        assert_eq!(mistyped.run().unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    Ok(())
}

#[test]
fn names_are_unique() -> Result<()> {
    let names = case_names(&[])?;
    assert_eq!(BTreeSet::from_iter(&names).len(), names.len());
    Ok(())
}

#[test]
fn the_table_of_departures_is_current() -> Result<()> {
    let row =
        |it: &Departure| [format!("`{it}`"), it.drivers().join(", "), it.description().into()];
    let table = generated::table(["Name", "Drivers", "Behaviour"], Departure::ALL.iter().map(row));
    generated::check("docs/conformance.md", "departures", &table)
}
