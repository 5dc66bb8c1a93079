//! The text of `ibkit run --trace`.

use fastrand::Rng;
use ib_soft::trace::{self, Record, fields};
use ib_verbs::codec::{AbiVersion, Decoder};

use super::input::{Input, sparse};
use super::{records, uverbs};

/// A stand-in for reading the program's memory: the address is the seed of the response.
fn read(address: u64, out: &mut [u8]) {
    out.copy_from_slice(&sparse(&mut Rng::with_seed(address), out.len(), 2));
}

/// No bytes of a program's may start a line of their own in the trace.
fn one_line(text: String) -> String {
    assert!(!text.contains(char::is_control), "{text:?}");
    text
}

/// The text comes from the record's description, so `Debug` is a second opinion on its constants.
fn line<R: Record + std::fmt::Debug>(bytes: &[u8]) -> String {
    let record = Input(bytes).record::<R>();
    let (text, debug) = (one_line(fields(&record)), format!("{record:?}"));
    let unquoted = text.split('"').next().unwrap_or_default();
    let words = unquoted.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    for name in words.filter(|word| word.starts_with(|it: char| it.is_ascii_uppercase())) {
        assert!(debug.contains(name), "{name} is in {text}, but not in {debug}");
    }
    text
}

/// The bytes as a uverbs command, or else as the record that their first one picks.
pub(super) fn run(bytes: &[u8]) -> bool {
    use ib_at::abi as at;
    use ib_cm::abi::*;

    if Decoder::default().decode(bytes).is_ok() {
        let mut shown = trace::verbs(Decoder::default(), (0, 3), bytes, Ok(&read));
        assert_eq!(shown.pop(), Some('\n'));
        let is_shown = !one_line(shown).contains(&trace::unknown(bytes));
        let is_sound = uverbs::run(&[&[AbiVersion::ALL.len() as u8 - 1], bytes].concat());
        assert_eq!(is_shown, is_sound, "just the sound commands are shown");
        return is_sound;
    }
    macro_rules! lines {
        ($($record:ty),*) => { [$(line::<$record> as fn(&[u8]) -> String),*] };
    }
    let lines = lines! {
        CreateId, DestroyId, BindIp, ResolveIp, ResolveRoute, Query, Connect, Listen, Accept, Reject,
        Disconnect, InitQpAttr, SetOption, Notify, JoinIpMcast, MigrateId, Bind, ResolveAddr,
        JoinMcast, EventResp, ConnParam, QueryRouteResp, QueryAddrResp, ib_verbs::abi::QpAttr,
        ib_verbs::abi::AsyncEventDesc, at::RouteByIp, at::PathsByRoute, at::IpsByGid,
        at::IpsBySubnet, at::InvalidatePaths, at::Cancel, at::GetStatus, at::EventResp
    };
    let Some(([pick, ..], record)) = bytes.split_first_chunk::<8>() else { return false };
    !lines[usize::from(*pick) % lines.len()](record).is_empty()
}

pub(super) fn sample(rng: &mut Rng) -> Vec<u8> {
    if rng.bool() {
        return uverbs::sample_in(rng, AbiVersion::V6);
    }
    let mut bytes = records::sample_ucma(rng);
    bytes[0] = rng.u8(..);
    bytes
}
