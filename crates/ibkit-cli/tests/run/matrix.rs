//! The combinations of model, link and rdma-core that a program is tried on.

use std::path::PathBuf;

use anyhow::{Context, Result};
use ibkit_testing::needs::{self, Missing};
use ibkit_testing::{conda, require};

use crate::rig::{self, Rig};

/// Each is a model, a link, and where rdma-core and what is built on it come from.
const ALL: [&str; 8] = [
    "ipath ib debian",
    "ipath ib conda",
    "ipath roce debian",
    "ipath roce conda",
    "connectx ib debian",
    "connectx ib conda",
    "connectx roce debian",
    "connectx roce conda",
];

/// Between them, these give connectx both links and both builds of rdma-core.
pub(crate) const CONNECTX: [&str; 2] = ["connectx ib debian", "connectx roce conda"];
/// As do these, with the first model on RoCE beside them.
pub(crate) const BOTH: [&str; 3] =
    ["connectx roce debian", "connectx ib conda", "ipath roce debian"];

/// A rig in a network namespace of its own, whose programs get one of the combinations.
pub(crate) struct Setting {
    pub(crate) rig: Rig,
    pub(crate) model: &'static str,
    /// conda-forge's prefix, if its programs and libraries come before Debian's.
    pub(crate) conda: Option<PathBuf>,
}

impl Setting {
    /// The `rig` gets one of the combinations, by its name.
    pub(crate) fn new(rig: Rig, name: &'static str) -> Result<Self> {
        let words = Vec::from_iter(name.split(' '));
        let conda = (words[2] == "conda").then(conda::middleware).transpose()?;
        let rig = match &conda {
            None => rig.isolated()?,
            // The cache may lie where only this user can reach it.
            Some(prefix) => (rig.keeping_user().isolated()?)
                .with("PATH", format_args!("{}/bin:/usr/bin:/bin", prefix.display()))
                .with("LD_LIBRARY_PATH", prefix.join("lib").display()),
        };
        let rig = rig.with("IBKIT_MODEL", words[0]).with("IBKIT_LINK", words[1]);
        Ok(Self { rig, model: words[0], conda })
    }
}

/// Finds what every combination needs, and these programs.
pub(crate) fn needs(programs: &[&str]) -> Result<(), Missing> {
    needs::slow()?;
    rig::headers().and_then(|()| rig::stock(programs)).and_then(|()| rig::isolation())?;
    conda::middleware_available()
}

/// The `sample`, or in a long run every combination of the models that are in it.
pub(crate) fn chosen(sample: &[&'static str]) -> Vec<&'static str> {
    let has_model =
        |name: &&str| sample.iter().any(|it| it.split(' ').next() == name.split(' ').next());
    if needs::is_long() { ALL.into_iter().filter(has_model).collect() } else { sample.into() }
}

/// Runs `test`, which needs these programs, on each of the [`chosen`].
pub(crate) fn each(
    sample: &[&'static str],
    programs: &[&str],
    test: impl Fn(Setting) -> Result<()>,
) -> Result<()> {
    require!(needs(programs), Ok(()));
    chosen(sample).into_iter().try_for_each(|name| {
        test(Setting::new(Rig::new()?, name)?).with_context(|| format!("on {name}"))
    })
}
