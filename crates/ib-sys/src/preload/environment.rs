//! The environment of a program that has the object.

/// An entry in a variable that holds a list.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// The variable's name.
    pub variable: &'static str,
    separator: u8,
    /// The entry. For an option, that is its name and `=`, and `value` follows.
    key: &'a [u8],
    value: &'static str,
}

impl<'a> Entry<'a> {
    /// The parts of the list with this entry at its end. `None` if `list` has it, or has the same
    /// option with another value.
    pub fn appended_to(&'a self, list: &'a [u8]) -> Option<[&'a [u8]; 4]> {
        let is_this = |it: &[u8]| match self.value {
            "" => it == self.key,
            _ => it.starts_with(self.key),
        };
        let separator = if list.is_empty() { &[] } else { std::slice::from_ref(&self.separator) };
        let is_there = list.split(|byte| *byte == self.separator).any(is_this);
        (!is_there).then_some([list, separator, self.key, self.value.as_bytes()])
    }
}

/// What loads the object at this path, with the entry for `LD_PRELOAD` first. `None` if the loader
/// cannot take the path.
///
/// The object goes last in that list, so that a sanitizer's runtime that is named there stays first.
pub fn entries(object: &[u8]) -> Option<impl Iterator<Item = Entry<'_>> + Clone> {
    let path = |variable, key| Entry { variable, separator: b':', key, value: "" };
    // The loader splits LD_PRELOAD at spaces and colons, and its search path at (semi)colons.
    let has = |separators: &[u8]| separators.iter().any(|it| object.contains(it));
    let (name, directory) = match has(b" :") {
        false => (object, None),
        true if has(b":;") => return None,
        true => {
            let slash = object.iter().rposition(|byte| *byte == b'/')?;
            (&object[slash + 1..], Some(path("LD_LIBRARY_PATH", &object[..slash])))
        }
    };
    let options = [
        // gcc's runtime refuses to start after any other object, lest that hide one of its
        // functions. Ours passes each call on.
        Entry { value: "0", ..path("ASAN_OPTIONS", b"verify_asan_link_order=") },
        // Valgrind runs one thread at a time, and by default one that polls can keep its turn.
        Entry { variable: "VALGRIND_OPTS", separator: b' ', key: b"--fair-sched=", value: "try" },
    ];
    Some([path("LD_PRELOAD", name)].into_iter().chain(directory).chain(options))
}
