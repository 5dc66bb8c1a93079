//! The options that shape the embedded device.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ibkit::soft::{Link, Rings, Setup, limits};

/// Giving any of these chooses the embedded device.
#[derive(Debug, clap::Args)]
#[group(id = "setup")]
#[command(next_help_heading = "The embedded device")]
pub(crate) struct Args {
    /// Be this adapter [default: ipath]
    #[arg(long, value_parser = one_of::<Rings>(["ipath", "connectx"]))]
    model: Option<Rings>,
    /// Have ports of this kind [default: ib]
    #[arg(long, value_parser = one_of::<Link>(["ib", "roce"]))]
    link: Option<Link>,
    /// Be this many devices, from soft0 on [default: 1]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=i64::from(limits::DEVICES)))]
    devices: Option<u8>,
}

/// Its help and its errors list the names.
fn one_of<T>(names: [&'static str; 2]) -> impl TypedValueParser<Value = T>
where
    T: std::str::FromStr<Err = ibkit::Error> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| name.parse())
}

impl Args {
    /// The variables that stand for the options that were given.
    fn variables(&self) -> impl Iterator<Item = (&'static str, String)> {
        let values = [
            self.model.map(|it| it.to_string()),
            self.link.map(|it| it.to_string()),
            self.devices.map(|it| it.to_string()),
        ];
        Setup::VARIABLES.into_iter().zip(values).filter_map(|(name, value)| Some((name, value?)))
    }

    pub(crate) fn is_given(&self) -> bool {
        self.variables().next().is_some()
    }

    /// Gives the options to every fabric that this process or a child of it will join.
    ///
    /// # Safety
    ///
    /// The process must have only one thread.
    pub(crate) unsafe fn export(&self) {
        // SAFETY: no other thread can be reading the environment.
        self.variables().for_each(|(name, value)| unsafe { std::env::set_var(name, value) });
    }
}
