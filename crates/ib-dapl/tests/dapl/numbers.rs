//! The numbers against Debian's headers.

use std::fmt::Write;
use std::fs;
use std::process::Command;

use ib_types::layout::Named;
use ibkit_testing::process::Run;

use crate::rig::*;

#[test]
fn every_number_is_that_of_the_c_headers() -> Result<()> {
    ibkit_testing::require!(ibkit_testing::needs::file("/usr/include/dat2/udat.h"), Ok(()));
    let mut claims = Vec::new();
    for (names, before, after) in [
        (ReturnType::NAMES, "DAT_", ""),
        (ReturnSubtype::NAMES, "DAT_", ""),
        (EventNumber::NAMES, "DAT_", ""),
        (Status::NAMES, "DAT_DTO_", ""),
        (Operation::NAMES, "DAT_DTO_", ""),
        (EndpointState::NAMES, "DAT_EP_STATE_", ""),
        (CompletionFlags::NAMES, "DAT_COMPLETION_", "_FLAG"),
        (Privileges::NAMES, "DAT_MEM_PRIV_", "_FLAG"),
    ] {
        let in_c = |name| format!("{before}{name}{after}").replace("DTO_RMR", "RMR");
        claims.extend(names.iter().map(|&(name, number)| (in_c(name), number)));
    }
    let error = Rig::new()?.end()?.endpoint.abort().unwrap_err();
    let whole = "DAT_CLASS_ERROR | DAT_INVALID_STATE | DAT_INVALID_STATE_EP_UNCONNECTED";
    claims.extend([(whole.into(), error.code().into()), ("DAT_LMR_COOKIE_SIZE".into(), 40)]);

    let compile = |claims: &[(String, u64)]| {
        let mut source = String::from("#include <dat2/udat.h>\n");
        for (name, number) in claims {
            writeln!(source, "_Static_assert(({name}) == {number}u, \"{name}\");")?;
        }
        let file = tempfile::NamedTempFile::with_suffix(".c")?;
        fs::write(&file, source)?;
        Command::new("cc").arg("-fsyntax-only").arg(file.path()).read()
    };
    compile(&claims)?;
    assert!(claims.len() > 70 && compile(&[("DAT_ABORT".into(), 1)]).is_err());
    Ok(())
}
