//! The example `store`: chaos finds each of its planted bugs, and nothing else.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use ibkit_testing::{built, needs, require};

const MODELS: [&str; 2] = ["ipath", "connectx"];

/// Whether it passed, and what it printed.
fn store(model: &str, arguments: &str) -> Result<(bool, String)> {
    let mut command = Command::new(built::example("ibkit", "store")?);
    let output = command.args(arguments.split(' ')).env("IBKIT_MODEL", model).output()?;
    ensure!(output.stderr.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok((output.status.success(), String::from_utf8(output.stdout)?))
}

fn between<'a>(text: &'a str, start: &str, end: char) -> Result<&'a str> {
    let found = text.split_once(start).and_then(|(_, rest)| rest.split(end).next());
    found.with_context(|| format!("no {start:?} in {text}"))
}

#[test]
fn each_bug_is_found_within_100_seeds_and_again_from_what_is_printed() -> Result<()> {
    require!(needs::slow(), Ok(()));
    for (bug, symptom) in [
        ("blind-retry", "the record stays locked"),
        ("no-version-check", "a reader saw a torn value"),
        ("missing-fence", "a swap did not return the value that it replaced"),
    ] {
        let (passes, text) = store(MODELS[0], &format!("--bug {bug} --faults seed=0"))?;
        ensure!(passes, "{bug} shows without faults: {text}");
        for model in MODELS {
            let finds = |arguments: &str| {
                let (passes, text) = store(model, &format!("--bug {bug} {arguments}"))?;
                ensure!(!passes && text.contains(symptom), "{bug} {arguments} on {model}: {text}");
                Ok(text)
            };
            let text = finds("--seeds 100")?;
            finds(&format!("--seed {}", between(&text, "chaos,seed=", ':')?))?;
            finds(&format!("--faults {}", between(&text, "faults that fired: ", '\n')?))?;
        }
    }
    Ok(())
}

#[test]
fn the_correct_store_passes_every_seed() -> Result<()> {
    require!(needs::slow(), Ok(()));
    let seeds = if needs::is_long() { 1000 } else { 25 };
    for model in MODELS {
        let (passes, text) = store(model, &format!("--seeds {seeds}"))?;
        ensure!(passes && text.starts_with(&format!("{seeds} runs passed")), "{model}: {text}");
        ensure!(between(&text, "with ", ' ')?.parse::<u32>()? > seeds, "{model}: {text}");
    }
    Ok(())
}
