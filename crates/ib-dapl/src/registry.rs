//! `dat.conf`, which gives adapters their names.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs::UTF_8;

use crate::{Error, Result, ReturnSubtype, ReturnType};

/// Where Debian keeps the file, and where Red Hat does.
const PATHS: [&str; 2] = ["/etc/dat.conf", "/etc/rdma/dat.conf"];
const MAX_BYTES: u64 = 1 << 20;
const FORM: &str = r#"NAME u2.0 nonthreadsafe default LIBRARY dapl.2.0 "ib0 0" """#;

/// The static registry: a `dat.conf`.
///
/// A line that cannot be read spoils no other, and is kept among the [`problems`](Self::problems).
///
/// ```
/// use ib_dapl::{Adapter, Registry};
///
/// let line = r#"local u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "lo 0" "" # loopback"#;
/// let registry = Registry::parse(line);
/// let manager = ib_soft::Fabric::private()?.manager();
/// let adapter = Adapter::open(&manager, &registry.find("local")?.parameters)?;
/// assert!(adapter.address().is_loopback());
/// # Ok::<(), ib_dapl::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Registry {
    entries: Vec<Entry>,
    problems: Vec<Error>,
}

/// One line of a [`Registry`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "DAT_PROVIDER_INFO")]
#[non_exhaustive]
pub struct Entry {
    /// The name by which programs ask for the adapter.
    pub name: String,
    /// Whether it is for kDAPL, the kernel's interface.
    pub is_kernel: bool,
    /// DAT's major and minor version.
    pub version: (u32, u32),
    /// Whether the C library is thread-safe.
    pub is_thread_safe: bool,
    /// Whether it is the one to use, among the entries of its name.
    pub is_default: bool,
    /// The C library, which is never loaded here.
    pub library: String,
    /// That library's vendor and version.
    pub provider: String,
    /// What [`Adapter::open`](crate::Adapter::open) takes.
    pub parameters: String,
    /// The last field, which Linux does not use.
    pub platform: String,
}

impl Registry {
    /// Reads the file that `DAT_OVERRIDE` names, or else `/etc/dat.conf` or `/etc/rdma/dat.conf`.
    ///
    /// # Errors
    ///
    /// As [`read`](Self::read).
    pub fn load() -> Result<Self> {
        let chosen = std::env::var_os("DAT_OVERRIDE").filter(|path| !path.is_empty());
        let usual = || PATHS.into_iter().find(|it| Path::new(it).exists()).unwrap_or(PATHS[0]);
        Self::read(chosen.map_or_else(|| usual().into(), PathBuf::from))
    }

    /// Reads a file of up to 1 MiB: in UTF-8, or in UTF-16 with a byte order mark. A stray byte,
    /// as of Latin-1 in a comment, does not spoil the rest.
    ///
    /// # Errors
    ///
    /// `PROVIDER_NOT_FOUND` if the file cannot be read, and `INVALID_PARAMETER` if it is longer.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        let read = File::open(path).and_then(|it| it.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        let (kind, cause) = match read {
            Ok(len) if len as u64 <= MAX_BYTES => return Ok(Self::parse(&UTF_8.decode(&bytes).0)),
            Ok(_) => (ReturnType::INVALID_PARAMETER, "it is longer than 1 MiB".into()),
            Err(error) => (ReturnType::PROVIDER_NOT_FOUND, error.to_string()),
        };
        Err(Error::new(kind, format!("cannot read the registry {}: {cause}", path.display())))
    }

    /// Reads the text of a file.
    pub fn parse(text: &str) -> Self {
        let (mut registry, text) = (Self::default(), text.replace("\r\n", "\n"));
        for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
            match fields(line).and_then(|fields| entry(&fields)) {
                Ok(entry) => registry.entries.extend(entry),
                Err(cause) => {
                    let text = format!("line {number} of the registry: {cause}");
                    registry.problems.push(Error::new(ReturnType::INVALID_PARAMETER, text));
                }
            }
        }
        registry
    }

    /// Its entries, in the file's order.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// What is wrong with each line that could not be read.
    pub fn problems(&self) -> &[Error] {
        &self.problems
    }

    /// The entry of this name for programs: the first default one, or else the first.
    ///
    /// # Errors
    ///
    /// `PROVIDER_NOT_FOUND`, with `NAME_NOT_REGISTERED`, if there is none.
    pub fn find(&self, name: &str) -> Result<&Entry> {
        let named = self.entries.iter().filter(|it| it.name == name && !it.is_kernel);
        named.min_by_key(|it| !it.is_default).ok_or_else(|| {
            let mut text = format!("the registry has no adapter named {name:?}");
            if let Some(problem) = self.problems.first() {
                text += &format!(", unless on a line that is wrong, such as {}", problem.cause());
            } else if self.entries.is_empty() {
                text += "; it has no entries at all";
            }
            Error::new(ReturnType::PROVIDER_NOT_FOUND, text)
                .detailed(ReturnSubtype::NAME_NOT_REGISTERED)
        })
    }
}

/// Blanks, byte order marks, and the end-of-file mark of DOS.
fn is_blank(it: char) -> bool {
    it.is_whitespace() || matches!(it, '\u{feff}' | '\x1a')
}

/// The marks that close a quotation that `open` begins. Web pages turn straight ones into curly.
fn closing(open: char) -> Option<&'static [char]> {
    match open {
        '"' => Some(&['"']),
        '\'' => Some(&['\'']),
        '“' | '”' => Some(&['”', '“', '″', '"']),
        _ => None,
    }
}

fn fields(line: &str) -> Result<Vec<String>, String> {
    let (mut fields, mut chars) = (Vec::new(), line.chars().peekable());
    while let Some(first) = chars.find(|&it| !is_blank(it)).filter(|&it| it != '#') {
        let mut field = String::new();
        if let Some(closing) = closing(first) {
            loop {
                match chars.next().ok_or("a quotation is not closed")? {
                    '\\' => field.push(chars.next_if(|it| "\\\"".contains(*it)).unwrap_or('\\')),
                    it if closing.contains(&it) => break,
                    it => field.push(it),
                }
            }
        } else {
            field.push(first);
            field.extend(std::iter::from_fn(|| chars.next_if(|&it| !is_blank(it) && it != '#')));
        }
        fields.push(field);
    }
    Ok(fields)
}

/// The entry that these are the fields of, if there are any.
fn entry(fields: &[String]) -> Result<Option<Entry>, String> {
    let Some(([name, api, safety, default, library, provider, parameters], rest @ ([] | [_]))) =
        fields.split_first_chunk()
    else {
        let count = fields.len();
        return if count == 0 {
            Ok(None)
        } else {
            Err(format!("it has {count} fields; write {FORM}"))
        };
    };
    let platform = rest.first().cloned().unwrap_or_default();
    if platform.parse::<u8>().is_ok() && !parameters.contains(char::is_whitespace) {
        return Err(format!("the port stands apart; write \"{parameters} {platform}\" in quotes"));
    }
    let (is_kernel, version) =
        version(api).ok_or_else(|| format!("{api:?} is no version such as u2.0"))?;
    Ok(Some(Entry {
        name: name.clone(),
        is_kernel,
        version,
        is_thread_safe: choice(safety, "threadsafe")?,
        is_default: choice(default, "default")?,
        library: library.clone(),
        provider: provider.clone(),
        parameters: parameters.clone(),
        platform,
    }))
}

fn version(text: &str) -> Option<(bool, (u32, u32))> {
    let (major, minor) = text.strip_prefix(['u', 'U', 'k', 'K'])?.split_once('.')?;
    Some((text.starts_with(['k', 'K']), (major.parse().ok()?, minor.parse().ok()?)))
}

/// Whether `text` is `word`, or that with "non" before it.
fn choice(text: &str, word: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().strip_suffix(word) {
        Some("") => Ok(true),
        Some("non") => Ok(false),
        _ => Err(format!("{text:?} must be {word} or non{word}")),
    }
}
