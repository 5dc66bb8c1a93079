//! The `ibkit` command.

mod arguments;
mod check;
mod devices;
mod output;
mod perf;
mod ping;
mod resolve;
mod run;
mod sa;
mod setup;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use ibkit::Devices;

use crate::arguments::wrong_usage;
use crate::output::print_json;

/// Lists, measures and checks RDMA devices. Without hardware it uses the embedded device, soft0.
#[derive(Debug, Parser)]
#[command(name = "ibkit", version, after_help = EXIT_STATUS)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Use this device, such as mlx5_0 or soft0, or one port, as mlx5_0:1; `perf transfer` takes
    /// several [default: the first with an active port]
    #[arg(short, long, alias = "ib-dev", global = true, value_name = "NAME", display_order = 100)]
    device: Vec<String>,
    /// Use this provider, such as ipath
    #[arg(long, global = true, value_name = "NAME", display_order = 100)]
    provider: Option<String>,
    /// Print one JSON value, and nothing else, on standard output
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    /// Print events on standard error: warn for failures, info for devices and connections too,
    /// debug for every object and state, trace for every flush
    #[arg(long, global = true, value_name = "LEVEL", display_order = 100)]
    log: Option<tracing::Level>,
}

const EXIT_STATUS: &str =
    "Exit status: 0 for success, 1 for a failed check or operation, 2 for wrong usage.";

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// List the devices with their ports and GIDs, and say why any is unusable; or watch their
    /// counters
    Devices(devices::Args),
    /// Measure latency and bandwidth between two processes, and verify the payloads
    Perf(Box<perf::Args>),
    /// Be either end of a connection test that stock rping can be the other end of
    Ping(ping::Args),
    /// Run the conformance suite on a device
    Check(check::Args),
    /// Find the route and the paths to a host
    Resolve(resolve::Args),
    /// Ask the InfiniBand subnet administrator
    Sa(sa::Args),
    /// Run an unmodified RDMA program on the embedded device
    Run(run::Args),
    /// Print the script with which a shell completes this command
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
}

impl Cli {
    fn setup(&self) -> Option<&setup::Args> {
        match &self.command {
            Command::Devices(devices::Args { setup, .. })
            | Command::Check(check::Args { setup, .. })
            | Command::Run(run::Args { setup, .. }) => Some(setup),
            Command::Perf(args) => Some(&args.setup),
            _ => None,
        }
    }

    /// Those that `name` and the other options choose.
    fn devices(&self, name: Option<&str>) -> Devices {
        let mut devices = match self.setup().is_some_and(setup::Args::is_given) {
            true => Devices::embedded(),
            false => Devices::system_or_embedded(),
        };
        if let Some(name) = name {
            devices = devices.named(name);
        }
        if let Some(provider) = &self.provider {
            devices = devices.through(provider);
        }
        devices
    }

    fn names_another_device(&self) -> bool {
        let is_first = |name: &str| {
            Devices::embedded().named(name).first().is_ok_and(|it| it.name() == ibkit::soft::NAME)
        };
        self.device.iter().any(|name| !is_first(name))
    }

    fn check_device_names(&self) {
        let takes_several =
            matches!(&self.command, Command::Perf(it) if it.takes_several_devices());
        let mut names = self.device.iter().enumerate();
        let text = match names.find(|(index, name)| self.device[..*index].contains(name)) {
            Some((_, name)) => format!("--device names {name} twice"),
            None if self.device.len() > 1 && !takes_several => {
                "only `perf transfer` and `perf --listen` take more than one --device".into()
            }
            None => return,
        };
        wrong_usage(clap::error::ErrorKind::ArgumentConflict, &text);
    }

    fn run(&self) -> Result<ExitCode> {
        if let Err(error) = ibkit::soft::Setup::from_environment() {
            wrong_usage(clap::error::ErrorKind::InvalidValue, &error.to_string());
        }
        self.check_device_names();
        let name = self.device.first().map(String::as_str);
        let devices = self.devices(name);
        match &self.command {
            Command::Devices(args) => devices::run(args, &devices, self.json),
            Command::Perf(args) => {
                let named = Vec::from_iter(self.device.iter().map(|it| self.devices(Some(it))));
                perf::run(args, (&devices, &named), self.json)
            }
            Command::Resolve(args) => resolve::run(args, &devices, self.json),
            Command::Sa(args) => sa::run(args, name, self.json),
            Command::Ping(args) => ping::run(args, &devices, self.json),
            Command::Check(args) => check::run(args, &devices, self.json),
            Command::Run(_)
                if self.json || self.provider.is_some() || self.names_another_device() =>
            {
                let text = "run gives the program only the embedded devices, and leaves the device, \
                            the provider and the output to it";
                wrong_usage(clap::error::ErrorKind::ArgumentConflict, text)
            }
            Command::Run(args) => run::run(args),
            Command::Completions { shell } => completions(*shell, self.json),
        }
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    if let Some(setup) = cli.setup() {
        // SAFETY: nothing has started a thread yet.
        unsafe { setup.export() };
    }
    if let Some(level) = cli.log {
        // The subscriber would report a failed write on standard error too, and panic.
        let events = tracing_subscriber::fmt()
            .with_ansi(false)
            .with_writer(io::stderr)
            .log_internal_errors(false);
        events.with_max_level(level).init();
    }
    cli.run().unwrap_or_else(|error| {
        if !output::is_output_closed(&error) {
            let _ = writeln!(io::stderr(), "error: {error:#}");
        }
        ExitCode::FAILURE
    })
}

fn completions(shell: clap_complete::Shell, json: bool) -> Result<ExitCode> {
    // The generator panics if a write fails, as one to a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "ibkit", &mut script);
    if json {
        print_json(&String::from_utf8(script)?)?;
    } else {
        io::stdout().write_all(&script)?;
    }
    Ok(ExitCode::SUCCESS)
}
