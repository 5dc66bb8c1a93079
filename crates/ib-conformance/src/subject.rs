//! The device under test, and what it is allowed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ib_cm::Manager;
use ib_soft::{Fabric, Faults, Model, Rings, Setup};
use ib_verbs::abi::DriverId;
use ib_verbs::{Context, Device, Error, Result};
use serde::Serialize;

use crate::departures::{self, Departure};

/// What implements the verbs behind a device, whichever provider reaches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Driver {
    /// The embedded device. The behaviour of its first model is the rule.
    Embedded,
    /// Soft-RoCE.
    Rxe,
    /// qib and hfi1.
    Rdmavt,
    /// Soft-iWARP.
    Siw,
    /// Any other. It may make the departures that lose no data, open no memory and hang no program.
    Other,
}

#[derive(Clone)]
pub(crate) enum Source {
    Given(Device),
    OnFabric(Arc<dyn Fn(&Fabric) -> Device + Send + Sync>),
}

#[derive(Clone)]
pub(crate) struct Subject {
    pub(crate) source: Source,
    pub(crate) driver: Driver,
    /// The departures that it may make.
    pub(crate) allowed: BTreeSet<Departure>,
    /// The embedded device's.
    model: Model,
    /// Whether the embedded device holds each request back for a while.
    pub(crate) delayed: bool,
    /// Whether to run the cases that wait out a timeout of minutes.
    pub(crate) slow: bool,
}

/// The departures that any of these `drivers` may make.
fn departures_of(drivers: &[&str]) -> impl Iterator<Item = Departure> {
    let is_theirs = |it: &Departure| it.drivers().iter().any(|name| drivers.contains(name));
    Departure::ALL.iter().copied().filter(is_theirs)
}

impl Subject {
    /// One that may make its driver's departures, or an unknown driver's unless `is_known`.
    pub(crate) fn new(source: Source, is_known: bool) -> Self {
        let kernel = match &source {
            Source::Given(device) => device.kernel().filter(|_| is_known),
            Source::OnFabric(_) => None,
        };
        let abi = || Some(kernel?.file().ok()?.version());
        let (driver, names): (_, &[_]) = match kernel.map(|it| it.driver()) {
            _ if matches!(source, Source::OnFabric(_)) => (Driver::Embedded, &[]),
            Some(DriverId::RXE) => (Driver::Rxe, &[departures::RXE]),
            Some(DriverId::SIW) => (Driver::Siw, &[departures::SIW]),
            Some(DriverId::QIB | DriverId::HFI1) => match abi() {
                Some(1) => (Driver::Rdmavt, &[departures::RDMAVT, departures::RDMAVT_1]),
                _ => (Driver::Rdmavt, &[departures::RDMAVT, departures::RDMAVT_2]),
            },
            _ => (Driver::Other, &[departures::UNKNOWN]),
        };
        let (allowed, model) = (departures_of(names).collect(), Model::IPATH);
        let mut subject = Self { source, driver, allowed, model, delayed: false, slow: false };
        // Opening a fabric reports what is wrong with the environment.
        subject.set_model(Setup::from_environment().unwrap_or_default().model);
        subject
    }

    /// Gives the embedded device this model, and the departures of that in place of the last one's.
    pub(crate) fn set_model(&mut self, model: Model) {
        let of = |model: Model| match model.rings {
            Rings::Mlx5 => departures_of(&[departures::CONNECTX]),
            _ => departures_of(&[]),
        };
        if self.driver == Driver::Embedded {
            of(self.model).for_each(|it| _ = self.allowed.remove(&it));
            self.allowed.extend(of(model));
            self.model = model;
        }
    }

    /// Whether it is the embedded device's `connectx` model.
    pub(crate) fn is_connectx(&self) -> bool {
        self.model.rings == Rings::Mlx5
    }

    /// A fresh fabric for the embedded device.
    pub(crate) fn fabric(&self) -> Result<Fabric> {
        Ok(Fabric::private()?.with_model(self.model))
    }

    pub(crate) fn name(&self) -> &str {
        if let Source::Given(device) = &self.source { device.name() } else { ib_soft::NAME }
    }

    /// Opens it afresh. The embedded device gets a fabric to itself, with these faults.
    pub(crate) fn open(&self, faults: Faults) -> Result<Context> {
        let make = match &self.source {
            Source::Given(device) => return device.open(),
            Source::OnFabric(make) => make,
        };
        let fabric = self.fabric()?;
        let delay = Duration::from_micros(100)..=Duration::from_millis(2);
        fabric.set_faults(&if self.delayed { faults.seed(1).delay(delay) } else { faults })?;
        make(&fabric).open()
    }

    /// The connection manager of `fabric`, or else the kernel's for `device`.
    pub(crate) fn manager(&self, fabric: Option<Fabric>, device: &Device) -> Result<Manager> {
        let (Source::OnFabric(make), Some(fabric)) = (&self.source, fabric) else {
            return Manager::kernel(vec![device.clone()]);
        };
        // A forked child has yet to join.
        let devices = vec![make(&fabric)];
        let joined =
            move || Ok::<_, Error>(Fabric::named(fabric.name())?.with_model(fabric.model()));
        Ok(Manager::new(devices, move || joined()?.cm_channel()))
    }
}
