//! Decodes a CM message from the hex digits of its MAD, as a log or a debugger shows them.
//!
//! ```console
//! $ cargo run -p ib-ucma --example decode_cm -- 01070203 00000000 ...
//! ```
//!
//! Spaces and colons do not count, and final zeroes may be left out. With no argument it decodes
//! Linux's reply to stock `rping`.

use std::error::Error;
use std::process::ExitCode;

use ib_ucma::wire::{MAD_LEN, Message};

const REPLY: &str = "0107020300000000000000021cf596350013000000000000aa061d743596f51c\
                     0000000000001100000000008b796500010178e0000000fffe000001";

fn decode(text: &str) -> Result<(u64, Message), Box<dyn Error>> {
    let digits = text.chars().filter(|it| !it.is_whitespace() && *it != ':');
    let mut mad = [0; MAD_LEN];
    for (at, digit) in digits.enumerate() {
        let value = digit.to_digit(16).ok_or_else(|| format!("{digit:?} is no hex digit"))?;
        let byte = mad.get_mut(at / 2).ok_or("a MAD has only 256 bytes")?;
        *byte |= (value as u8) << if at % 2 == 0 { 4 } else { 0 };
    }
    Ok(Message::decode(&mad)?)
}

fn main() -> ExitCode {
    let text: String = std::env::args().skip(1).collect();
    match decode(if text.is_empty() { REPLY } else { &text }) {
        Ok((transaction, message)) => {
            println!("{} in transaction {transaction:#x}\n{message:?}", message.name());
            if let Some((source, destination)) = message.ip_addresses() {
                println!("from {source} to {destination}");
            }
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("decode_cm: {error}");
            ExitCode::FAILURE
        }
    }
}
