//! One side of a pair of processes that time a feature of the API. features.c does the same in C.
//!
//! The server says when it listens. The client prints the nanoseconds for one message, one registration
//! or one connection.

use std::mem::take;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ibkit::cm::{Manager, Options};
use ibkit::dapl::{Adapter, EndpointAttributes};
use ibkit::{
    Buffer, Completion, Connection, Devices, Grh, Path, ProtectionDomain, QpOptions, Request,
};

const ADDRESS: &str = "127.0.0.1:7471";
const SGES: usize = 4;
/// Before each message of `sleep`, so that its receiver has gone to sleep.
const PAUSE: Duration = Duration::from_micros(200);
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Feature {
    /// A ping-pong that polls, in the memory that the device allocates.
    Plain,
    /// The same on tokio. C sleeps on a completion channel.
    Tokio,
    Udapl,
    Datagram,
    /// With four scatter entries on each side.
    Sges,
    /// In memory from `register`, as C's always is.
    Registered,
    /// With waits that have gone to sleep.
    Sleep,
    /// Registering memory, and ending that.
    Register,
    /// Making a connection whose queues have the size for their depth, and ending that.
    Connect,
}

#[derive(clap::Args)]
pub(crate) struct Side {
    feature: Feature,
    #[arg(value_parser = ["server", "client"])]
    role: String,
    size: usize,
    count: u32,
}

/// Polls until there is a completion, which must be a success.
#[inline(always)]
fn spin(mut poll: impl FnMut() -> ibkit::Result<Option<Completion>>) -> Result<Buffer> {
    loop {
        if let Some(completion) = poll()? {
            return Ok(completion.finish()?);
        }
    }
}

/// Gives the two sides of a ping-pong their turns, and the time for one.
macro_rules! take_turns {
    ($side:expr, send => $send:expr, receive => $receive:expr) => {{
        let (count, first) = (i64::from($side.count), i64::from($side.is_server()));
        let mut start = Instant::now();
        for turn in first - 2 * (count / 10 + 1)..first + 2 * count {
            if turn == 0 {
                start = Instant::now();
            }
            if turn % 2 == 0 { $send } else { $receive }
        }
        Ok(start.elapsed() / (2 * $side.count))
    }};
}

impl Side {
    fn is_server(&self) -> bool {
        self.role == "server"
    }

    pub(crate) fn play(&self) -> Result<()> {
        let manager = Devices::embedded().manager()?;
        let time = match self.feature {
            Feature::Tokio => tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?
                .block_on(self.tokio(&manager)),
            Feature::Udapl => self.udapl(&manager),
            _ => self.blocking(&manager),
        };
        println!("{}", time?.as_nanos());
        Ok(())
    }

    fn blocking(&self, manager: &Manager) -> Result<Duration> {
        let options = match self.feature {
            Feature::Connect => {
                Options::new().send_depth(self.size as u32).recv_depth(self.size as u32)
            }
            Feature::Sges => Options::new().send_sges(SGES as u32).recv_sges(SGES as u32),
            _ => Options::new(),
        };
        let mut listener =
            self.is_server().then(|| manager.listen(ADDRESS, &options)).transpose()?;
        eprintln!("listening");
        let mut connect = || -> Result<Connection> {
            Ok(match &mut listener {
                Some(listener) => listener.accept_within(PATIENCE)?,
                None => manager.connect(ADDRESS, &options)?,
            })
        };
        match self.feature {
            Feature::Connect => {
                let mut once = || {
                    // The server hangs up first.
                    let mut connection = connect()?;
                    ensure!(
                        self.is_server() || connection.recv.wait(PATIENCE).is_err(),
                        "a message came"
                    );
                    Ok(())
                };
                once().and_then(|()| self.each(once))
            }
            Feature::Register => {
                let (connection, mut memory) = (connect()?, vec![1; self.size]);
                self.each(|| {
                    if !self.is_server() {
                        memory = connection.pd().register(take(&mut memory))?.into_vec()?;
                    }
                    Ok(())
                })
            }
            Feature::Datagram => self.datagrams(connect()?),
            _ => self.ping_pong(connect()?),
        }
    }

    fn each(&self, mut work: impl FnMut() -> Result<()>) -> Result<Duration> {
        let start = Instant::now();
        (0..self.count).try_for_each(|_| work()).map(|()| start.elapsed() / self.count)
    }

    fn memory(&self, pd: &ProtectionDomain) -> Result<Buffer> {
        Ok(match self.feature {
            Feature::Registered => pd.register(vec![1; self.size])?,
            Feature::Sges => pd
                .buffers(SGES, self.size / SGES)?
                .into_iter()
                .fold(Buffer::default(), Buffer::chain),
            _ => pd.buffer(self.size)?,
        })
    }

    fn ping_pong(&self, connection: Connection) -> Result<Duration> {
        let (mut source, sink) = (self.memory(connection.pd())?, self.memory(connection.pd())?);
        let ((mut send, mut recv), sleeps) = (connection.split(), self.feature == Feature::Sleep);
        recv.post(sink)?;
        let time: Result<Duration> = take_turns!(self,
            send => {
                if let Some(start) = sleeps.then(Instant::now) {
                    while start.elapsed() < PAUSE {}
                }
                send.post(source).map_err(ibkit::Error::from)?;
                source = spin(|| send.poll())?;
            },
            receive => {
                let message = if sleeps { recv.wait(PATIENCE)?.finish()? } else { spin(|| recv.poll())? };
                ensure!(message.segments().map(<[u8]>::len).sum::<usize>() == self.size, "a message is short");
                // The peer may have left after its last message.
                let _ = recv.post(message);
            }
        );
        Ok(time?.saturating_sub(if sleeps { PAUSE } else { Duration::ZERO }))
    }

    fn datagrams(&self, mut connection: Connection) -> Result<Duration> {
        let (pd, qkey) = (connection.pd().clone(), 7.into());
        let end = pd.create_connection(&QpOptions::ud(qkey))?;
        let (own, (mut send, mut recv)) = (end.address()?, end.split());
        recv.post(pd.buffer(Grh::LEN + self.size)?)?;
        connection.recv.post(pd.buffer(4)?)?;
        connection
            .send
            .post(pd.register(own.qpn.get().to_ne_bytes().into())?)
            .map_err(ibkit::Error::from)?;
        let qpn =
            u32::from_ne_bytes(connection.recv.wait(PATIENCE)?.finish()?[..].try_into()?).into();
        let (ah, mut source) = (pd.create_ah(&Path::new(1, own.lid))?, pd.buffer(self.size)?);
        take_turns!(self,
            send => {
                send.post(Request::datagram(source, &ah, qpn, qkey)).map_err(ibkit::Error::from)?;
                source = spin(|| send.poll())?;
            },
            receive => {
                let message = spin(|| recv.poll())?;
                ensure!(message.len() == Grh::LEN + self.size, "a message is short");
                recv.post(message)?;
            }
        )
    }

    async fn tokio(&self, manager: &Manager) -> Result<Duration> {
        use ibkit::cm::tokio::{Connection, Listener};
        let options = Options::new().receives(4, self.size);
        let connection = if self.is_server() {
            let listener = Listener::bind(manager, ADDRESS, &options).await?;
            eprintln!("listening");
            listener.accept().await?
        } else {
            Connection::connect(manager, ADDRESS, &options).await?
        };
        let mut source = connection.pd().buffer(self.size)?;
        take_turns!(self,
            send => source = connection.send(source).await?,
            receive => ensure!(connection.recv().await?.len() == self.size, "a message is short")
        )
    }

    fn udapl(&self, manager: &Manager) -> Result<Duration> {
        let adapter = Adapter::open(manager, "127.0.0.1")?;
        let (zone, mut events) = (adapter.create_zone()?, adapter.create_dispatcher(64)?);
        let endpoint = zone.create_endpoint(&EndpointAttributes::new(), &mut events)?;
        endpoint.post_recv(&mut events, zone.allocate(self.size)?, 0)?;
        if self.is_server() {
            let _service = adapter.listen(7471, &events)?;
            eprintln!("listening");
            events.wait(PATIENCE)?.into_request()?.accept(&endpoint, b"")?;
        } else {
            endpoint.connect(adapter.address(), 7471, b"", PATIENCE)?;
        }
        events.wait(PATIENCE)?.into_established()?;
        // The send's completion and the answer may come in either order.
        let mut done = [None, Some(zone.allocate(self.size)?)];
        let mut next = |events: &mut ibkit::dapl::Dispatcher, cookie: usize| -> Result<Buffer> {
            loop {
                if let Some(buffer) = done[cookie].take() {
                    return Ok(buffer);
                } else if let Some(event) = events.dequeue()? {
                    let completion = event.into_completion()?;
                    let cookie = completion.cookie() as usize;
                    done[cookie] = Some(completion.finish()?);
                }
            }
        };
        let mut source = next(&mut events, 1)?;
        take_turns!(self,
            send => {
                endpoint.post(&mut events, source, 1)?;
                source = next(&mut events, 1)?;
            },
            receive => {
                let message = next(&mut events, 0)?;
                ensure!(message.len() == self.size, "a message is short");
                let _ = endpoint.post_recv(&mut events, message, 0);
            }
        )
    }
}
