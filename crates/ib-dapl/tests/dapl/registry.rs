//! `dat.conf` as people write it.

use std::fs;

use crate::rig::*;

const LINE: &str = r#"ib u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "ib0 0" """#;

#[test]
fn debians_file_is_read_whole() -> Result<()> {
    let path = ibkit_testing::require!(ibkit_testing::needs::file("/etc/dat.conf"), Ok(()));
    let (registry, text) = (Registry::read(&path)?, fs::read_to_string(&path)?);
    let lines = text.lines().filter(|line| line.starts_with(char::is_alphabetic));
    assert_eq!((registry.entries().len(), registry.problems().len()), (lines.count(), 0));
    let entry = registry.find("ofa-v2-ib0")?;
    assert_eq!((&*entry.parameters, &*entry.library), ("ib0 0", "libdaplofa.so.2"));
    assert!(entry.version == (2, 0) && entry.is_default && !entry.is_thread_safe);
    Ok(())
}

#[test]
fn every_way_to_write_a_line_gives_the_same_entry() -> Result<()> {
    let expected = Registry::parse(LINE).entries().to_vec();
    assert_eq!((&*expected[0].name, &*expected[0].parameters), ("ib", "ib0 0"));
    let tabs = "ib\tu2.0\t\tnonthreadsafe \tdefault\tlibdaplofa.so.2\tdapl.2.0\t\"ib0 0\"\t\"\"\t";
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        Vec::from_iter(format!("\u{feff}{LINE}\r\n").encode_utf16().flat_map(unit))
    };
    let texts = [
        format!("# \"a comment\r\n\r\n  \t\r\n   {LINE}   # another\r\n"),
        format!("\u{feff}#\r{LINE}#\r\x1a"),
        tabs.into(),
        tabs.replace('\t', "\u{a0}"),
        LINE.replace('"', "'"),
        LINE.replace(r#""ib0 0" """#, "“ib0 0” “”"),
        LINE.replace(r#" """#, ""),
        LINE.replace("ib u2.0 nonthreadsafe default", r#""ib" U2.0 NonThreadSafe "default""#),
    ];
    let latin1 = [b"# caf\xe9\n", LINE.as_bytes()].concat();
    let others = [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), latin1];
    let file = tempfile::NamedTempFile::new()?;
    for bytes in texts.map(String::into_bytes).into_iter().chain(others) {
        fs::write(&file, &bytes)?;
        let registry = Registry::read(&file)?;
        let text = String::from_utf8_lossy(&bytes);
        assert!(registry.entries() == expected && registry.problems().is_empty(), "{text:?}");
    }
    let escaped = Registry::parse(&LINE.replace(r#""""#, r##""a \"#\" \\ C:\dat""##));
    assert_eq!(escaped.entries()[0].platform, r##"a "#" \ C:\dat"##);
    Ok(())
}

#[test]
fn a_wrong_line_is_named_and_spoils_no_other() -> Result<()> {
    for (from, to, cause) in [
        (r#""ib0 0" """#, r#""ib0 0"#, "not closed"),
        (r#""ib0 0" """#, "mlx4_0 2", r#"write "mlx4_0 2" in quotes"#),
        (r#""ib0 0""#, "ib0 0", "9 fields"),
        ("default", "#default", "3 fields"),
        ("u2.0", "2.0", "no version"),
        ("u2.0", "u2.99999999999", "no version"),
        ("nonthreadsafe", "safe", "threadsafe or nonthreadsafe"),
    ] {
        let wrong = LINE.replace(from, to).replacen("ib", "wrong", 1);
        let registry = Registry::parse(&format!("#\r\n{wrong}\r\n{LINE}"));
        assert_eq!((registry.find("ib")?.version, registry.problems().len()), ((2, 0), 1));
        refused(registry.find("wrong"), ReturnType::PROVIDER_NOT_FOUND, "line 2 of the registry");
        refused(registry.find("wrong"), ReturnType::PROVIDER_NOT_FOUND, cause);
    }
    refused(Registry::parse("").find("ib"), ReturnType::PROVIDER_NOT_FOUND, "no entries at all");
    refused(Registry::read("/dev/zero"), ReturnType::INVALID_PARAMETER, "1 MiB");
    refused(Registry::read("/no/dat.conf"), ReturnType::PROVIDER_NOT_FOUND, "/no/dat.conf");
    Ok(())
}

#[test]
fn the_default_entry_for_programs_is_found() -> Result<()> {
    let line = |from, to, device| LINE.replace(from, to).replace("ib0", device);
    let lines = [line("u2", "k2", "a"), line(" default", " nondefault", "b"), LINE.into()];
    assert_eq!(Registry::parse(&lines.join("\n")).find("ib")?.parameters, "ib0 0");
    assert_eq!(Registry::parse(&lines[..2].join("\n")).find("ib")?.parameters, "b 0");
    refused(Registry::parse(&lines[0]).find("ib"), ReturnType::PROVIDER_NOT_FOUND, "\"ib\"");
    Ok(())
}
