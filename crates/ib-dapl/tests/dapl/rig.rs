//! An adapter on the device under test, and pairs of endpoints.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

pub(crate) use anyhow::Result;
pub(crate) use ib_dapl::*;
use ibkit::Devices;
use ibkit::cm::Manager;
use ibkit::soft::Fabric;

/// Set in a guest, where the device is Soft-RoCE or Soft-iWARP.
pub(crate) const IN_GUEST: &str = "IBKIT_TEST_IN_GUEST";
/// Generous, since the guests are emulated and the host may be busy.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
/// For a wait that is meant to time out.
pub(crate) const MOMENT: Duration = Duration::from_millis(30);

pub(crate) const DISCONNECTED: EventNumber = EventNumber::CONNECTION_EVENT_DISCONNECTED;
pub(crate) const BROKEN: EventNumber = EventNumber::CONNECTION_EVENT_BROKEN;

/// On iWARP a send that finds no receive breaks the connection, and a write or a send completes
/// before the peer has seen it.
pub(crate) fn is_iwarp() -> bool {
    env::var_os(IN_GUEST).is_some() && Devices::system().first().is_ok_and(|it| it.is_iwarp())
}

pub(crate) struct Rig {
    /// There is none in a guest.
    pub(crate) fabric: Option<Fabric>,
    pub(crate) manager: Manager,
    pub(crate) adapter: Adapter,
}

/// An endpoint in a zone of its own, with one dispatcher.
pub(crate) struct End {
    pub(crate) endpoint: Endpoint,
    pub(crate) events: Dispatcher,
    pub(crate) zone: Zone,
}

impl Rig {
    pub(crate) fn new() -> Result<Self> {
        Self::on(Fabric::private)
    }

    pub(crate) fn on(fabric: fn() -> ibkit::Result<Fabric>) -> Result<Self> {
        let fabric = env::var_os(IN_GUEST).is_none().then(fabric).transpose()?;
        let (manager, name) = match &fabric {
            Some(fabric) => (fabric.manager(), "127.0.0.1"),
            None => (Devices::system().manager()?, ibkit_testing::guest::NETDEV),
        };
        Ok(Self { adapter: Adapter::open(&manager, name)?, manager, fabric })
    }

    pub(crate) fn end(&self) -> Result<End> {
        self.end_with(EndpointAttributes::new())
    }

    pub(crate) fn end_with(&self, attributes: EndpointAttributes) -> Result<End> {
        let (zone, mut events) = (self.adapter.create_zone()?, self.adapter.create_dispatcher(64)?);
        Ok(End { endpoint: zone.create_endpoint(&attributes, &mut events)?, events, zone })
    }

    pub(crate) fn pair(&self) -> Result<(End, End)> {
        self.pair_with(EndpointAttributes::new())
    }

    pub(crate) fn pair_with(&self, attributes: EndpointAttributes) -> Result<(End, End)> {
        let (mut a, mut b) = (self.end_with(attributes)?, self.end_with(attributes)?);
        self.join(&mut a, &b.endpoint, &mut b.events)?;
        Ok((a, b))
    }

    /// Connects `client` to `server`, whose connection events go to `events`.
    pub(crate) fn join(
        &self,
        client: &mut End,
        server: &Endpoint,
        events: &mut Dispatcher,
    ) -> Result<()> {
        self.request(&client.endpoint, b"")?.accept(server, b"")?;
        client.next()?.into_established()?;
        assert_eq!(events.wait(PATIENCE)?.into_established()?.endpoint, server.id());
        Ok(())
    }

    /// The request that `client` makes of a new service point.
    pub(crate) fn request(&self, client: &Endpoint, data: &[u8]) -> Result<ConnectionRequest> {
        let mut requests = self.adapter.create_dispatcher(1)?;
        let service = self.adapter.listen(0, &requests)?;
        client.connect(self.adapter.address(), service.qualifier(), data, PATIENCE)?;
        Ok(requests.wait(PATIENCE)?.into_request()?)
    }
}

impl End {
    pub(crate) fn next(&mut self) -> Result<Event> {
        Ok(self.events.wait(PATIENCE)?)
    }

    pub(crate) fn buffer(&self, bytes: &[u8]) -> Result<Buffer> {
        let mut buffer = self.zone.allocate(bytes.len())?;
        buffer.copy_from(bytes)?;
        Ok(buffer)
    }

    pub(crate) fn post<'a>(&mut self, it: impl Into<Transfer<'a>>, cookie: u64) -> Result<()> {
        Ok(self.endpoint.post(&mut self.events, it, cookie)?)
    }

    pub(crate) fn send(&mut self, bytes: &[u8], cookie: u64) -> Result<()> {
        self.post(self.buffer(bytes)?, cookie)
    }

    /// Posts a receive of 64 bytes for each cookie.
    pub(crate) fn expect(&mut self, cookies: impl IntoIterator<Item = u64>) -> Result<()> {
        for cookie in cookies {
            self.endpoint.post_recv(&mut self.events, self.zone.allocate(64)?, cookie)?;
        }
        Ok(())
    }

    /// The buffer of the next event, which must be the success of `cookie`.
    #[track_caller]
    pub(crate) fn done(&mut self, cookie: u64) -> Result<Buffer> {
        let completion = self.next()?.into_completion()?;
        assert_eq!(completion.cookie(), cookie);
        Ok(completion.finish()?)
    }

    /// Posts one transfer, and waits for its status.
    pub(crate) fn attempt(&mut self, transfer: Transfer<'_>) -> Result<Status> {
        self.post(transfer, 0)?;
        Ok(self.next()?.into_completion()?.status())
    }

    /// The completions up to the end of the connection, by cookie, and how it has ended.
    pub(crate) fn rest(&mut self) -> Result<(Vec<(u64, Status)>, EventNumber)> {
        let mut completions = Vec::new();
        loop {
            match self.next()? {
                Event::Completion(it) => completions.push((it.cookie(), it.status())),
                other => {
                    completions.sort_by_key(|(cookie, _)| *cookie);
                    return Ok((completions, other.number()));
                }
            }
        }
    }
}

pub(crate) fn flushed(cookies: impl IntoIterator<Item = u64>) -> Vec<(u64, Status)> {
    cookies.into_iter().map(|cookie| (cookie, Status::ERR_FLUSHED)).collect()
}

/// Checks that `outcome` is an error of this kind whose text has `words`, and gives its subtype.
#[track_caller]
pub(crate) fn refused<T>(
    outcome: Result<T, impl Into<Error>>,
    kind: ReturnType,
    words: &str,
) -> ReturnSubtype {
    let error = outcome.err().expect("it was to fail").into();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    error.subtype()
}

#[track_caller]
pub(crate) fn is_quiet(dispatcher: &mut Dispatcher) {
    refused(dispatcher.wait(MOMENT), ReturnType::TIMEOUT_EXPIRED, "30 ms");
}

pub(crate) fn eventually(mut is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !is_so()? {
        anyhow::ensure!(start.elapsed() < PATIENCE, "it never came to be");
        thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}

/// What a test's other process is told.
pub(crate) const ROLE: &str = "IBKIT_TEST_ROLE";

/// The running test, in another process.
pub(crate) fn rerun(role: &str) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["--exact", thread::current().name().expect("libtest names its threads")]);
    command.env(ROLE, role).stdout(Stdio::piped());
    Ok(command)
}

/// Runs `body` where no other test opens files or starts threads.
pub(crate) fn alone(body: impl FnOnce() -> Result<()>) -> Result<()> {
    if env::var_os(ROLE).is_some() {
        return body();
    }
    let output = rerun("alone")?.output()?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    anyhow::ensure!(output.status.success() && text.contains(" 1 passed"), "{text}");
    Ok(())
}
