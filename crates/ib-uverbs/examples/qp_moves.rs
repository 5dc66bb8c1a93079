//! Prints the moves between a queue pair's states, with the attributes that each needs and takes:
//! what to look at when `ibv_modify_qp` fails with `EINVAL`.
//!
//! ```console
//! $ cargo run -p ib-uverbs --example qp_moves -- ud
//! ```
//!
//! The type is `rc`, which is the default, `uc` or `ud`.

use std::process::ExitCode;

use ib_uverbs::abi::{QpAttrMask, QpState, QpType};
use ib_uverbs::state::{TransitionError, check};

fn main() -> ExitCode {
    let kind = match std::env::args().nth(1).map(|it| it.to_lowercase()).as_deref() {
        None | Some("rc") => QpType::RC,
        Some("uc") => QpType::UC,
        Some("ud") => QpType::UD,
        Some(other) => {
            eprintln!("qp_moves: {other} is none of rc, uc and ud");
            return ExitCode::from(2);
        }
    };
    let states = || (QpState::RESET.0..=QpState::ERR.0).map(QpState);
    for (from, to) in states().flat_map(|from| states().map(move |to| (from, to))) {
        let needed = match check(kind, from, to, QpAttrMask::STATE) {
            Ok(()) => QpAttrMask::empty(),
            Err(TransitionError::Missing(mask)) => mask,
            Err(_) => continue,
        };
        println!("{from:?} to {to:?}");
        let others = QpAttrMask::all() - needed - QpAttrMask::STATE;
        let optional = others.iter().filter(|&it| check(kind, from, to, needed | it).is_ok());
        for (verb, mask) in [("needs", needed), ("takes", optional.collect())] {
            if !mask.is_empty() {
                let names: Vec<_> = mask.iter_names().map(|it| it.0).collect();
                println!("    {verb} {}", names.join(", "));
            }
        }
    }
    ExitCode::SUCCESS
}
