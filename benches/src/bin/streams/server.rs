//! The other process, which has a listener for each way of connecting.

use std::{net, thread};

use anyhow::Result;
use ibkit::Devices;
use ibkit::stream::{self, Options, tokio::MessageListener, tokio::RdmaListener};
use tokio::runtime::Builder;

use crate::pipe::{Async, Blocking, Watched, serve};

const ANY: &str = "127.0.0.1:0";

/// Prints the addresses, in the order of the tables, and serves until it is killed.
pub(crate) fn run() -> Result<()> {
    let manager = Devices::embedded().manager()?;
    Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut addresses = Vec::new();
        macro_rules! in_tasks {
            ($listener:expr, $pipe:expr) => {{
                let listener = $listener.await?;
                addresses.push(listener.local_addr()?.to_string());
                tokio::spawn(async move {
                    while let Ok((stream, _)) = listener.accept().await {
                        tokio::spawn(serve($pipe(stream)));
                    }
                });
            }};
        }
        macro_rules! in_a_thread {
            ($listener:expr, $pipe:expr) => {{
                let listener = $listener?;
                addresses.push(listener.local_addr()?.to_string());
                thread::spawn(move || {
                    let pipe = $pipe(listener.accept()?.0);
                    Builder::new_current_thread().build()?.block_on(serve(pipe))
                });
            }};
        }
        in_tasks!(tokio::net::TcpListener::bind(ANY), |it: tokio::net::TcpStream| {
            it.set_nodelay(true).map(|()| Async(it)).expect("the socket is open")
        });
        in_tasks!(RdmaListener::bind(&manager, ANY), Async);
        in_tasks!(MessageListener::bind(&manager, ANY), std::convert::identity);
        in_a_thread!(net::TcpListener::bind(ANY), |it: net::TcpStream| {
            it.set_nodelay(true).map(|()| Blocking(it)).expect("the socket is open")
        });
        in_a_thread!(stream::RdmaListener::bind(&manager, ANY), Blocking);
        in_a_thread!(stream::RdmaListener::bind(&manager, ANY), Watched);
        for _ in ["alone", "crowded"] {
            in_tasks!(RdmaListener::bind_with(&manager, ANY, &Options::new().shared(1)), Async);
        }
        eprintln!("{}", addresses.join(" "));
        std::future::pending().await
    })
}
