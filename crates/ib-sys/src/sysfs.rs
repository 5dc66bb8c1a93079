//! Reading sysfs, with errors that name the file.

use std::path::Path;
use std::str::FromStr;
use std::{fs, io};

use crate::error::{Error, Result};

/// The entries of a directory. One that does not exist has none.
///
/// # Errors
///
/// The errno of any other failure to read it, such as `EACCES` or `ENOTDIR`.
pub fn names(directory: &Path) -> Result<Vec<String>> {
    let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
    match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries
            .and_then(|entries| entries.map(|entry| entry.map(name)).collect())
            .map_err(|error| unreadable(directory, error)),
    }
}

/// A file's text, without the newline.
///
/// # Errors
///
/// The errno of the read, such as `ENOENT`, or `EPROTO` if the text is not UTF-8.
pub fn text(file: &Path) -> Result<String> {
    let text = fs::read_to_string(file).map_err(|error| unreadable(file, error))?;
    Ok(text.trim_end_matches('\n').to_owned())
}

/// Whether the port with this directory is on Ethernet.
pub fn is_ethernet(port: &Path) -> bool {
    text(&port.join("link_layer")).is_ok_and(|link| link == "Ethernet")
}

/// The value that a file holds.
///
/// # Errors
///
/// As [`text`], and `EPROTO` if the text does not parse.
pub fn value<T: FromStr>(file: &Path) -> Result<T> {
    parsed(file, |text| text.parse().ok())
}

/// What `parse` makes of a file's text.
///
/// # Errors
///
/// As [`text`], and `EPROTO` if `parse` gives `None`.
pub fn parsed<T>(file: &Path, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
    let text = text(file)?;
    parse(&text).ok_or_else(|| {
        let text = format!("{} holds {text:?}, which makes no sense", file.display());
        Error::new(libc::EPROTO, text)
    })
}

/// The values in the files `0`, `1` and so on of a directory, up to `limit` of them.
///
/// # Errors
///
/// `ENOENT` if the directory does not exist, and as [`value`]. A missing file only ends the table.
pub fn table<T: FromStr>(directory: &Path, limit: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    for index in 0..limit {
        match value(&directory.join(index.to_string())) {
            Err(error) if error.errno == libc::ENOENT && directory.is_dir() => break,
            value => values.push(value?),
        }
    }
    Ok(values)
}

fn unreadable(path: &Path, error: io::Error) -> Error {
    Error::explaining(&error, format!("cannot read {}: {error}", path.display()))
}
