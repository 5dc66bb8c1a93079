//! A list of files by their paths, and the means to fill one.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use super::attribute::Attribute;

pub(crate) enum Kind {
    Directory,
    Device(Device),
    /// Its target is relative, as in sysfs.
    Link(String),
    Attribute(Attribute),
}

#[derive(Clone, Copy)]
pub(crate) enum Device {
    /// That of the device with this index.
    Verbs(u8),
    Cm,
    At,
}

impl Device {
    /// The first and the last are what Linux gives, or gave, these files. `rdma_cm`'s minor varies.
    pub(crate) fn number(self) -> libc::dev_t {
        match self {
            Self::Verbs(index) => libc::makedev(231, 192 + u32::from(index)),
            Self::Cm => libc::makedev(10, 58),
            Self::At => libc::makedev(231, 191),
        }
    }
}

impl Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", libc::major(self.number()), libc::minor(self.number()))
    }
}

/// Every file, and every directory on the way to one.
#[derive(Default)]
pub(crate) struct Layout(BTreeMap<String, Kind>);

/// A directory that is being filled.
pub(super) struct Filling<'a> {
    layout: &'a mut Layout,
    path: &'a str,
}

impl Layout {
    /// The directory at `path`, which is made if it is missing.
    pub(super) fn at<'a>(&'a mut self, path: &'a str) -> Filling<'a> {
        let ends = path.match_indices('/').skip(1).map(|(end, _)| end).chain([path.len()]);
        for end in ends {
            self.0.entry(path[..end].into()).or_insert(Kind::Directory);
        }
        Filling { layout: self, path }
    }

    /// In the order of their paths.
    pub(crate) fn into_files(self) -> Vec<(String, Kind)> {
        self.0.into_iter().collect()
    }
}

impl Filling<'_> {
    fn add(&mut self, name: impl Display, kind: Kind) -> &mut Self {
        self.layout.0.insert(format!("{}/{name}", self.path), kind);
        self
    }

    pub(super) fn device(&mut self, name: &str, device: Device) -> &mut Self {
        self.add(name, Kind::Device(device))
    }

    pub(super) fn attribute(&mut self, name: impl Display, attribute: Attribute) -> &mut Self {
        self.add(name, Kind::Attribute(attribute))
    }

    pub(super) fn text(&mut self, name: &str, text: impl Display) -> &mut Self {
        self.attribute(name, Attribute::Fixed(text.to_string()))
    }

    /// A link to the absolute path `to`. As kernfs does, it climbs to a directory that holds the
    /// target, and so always ends in the target's name.
    pub(super) fn link(&mut self, name: &str, to: &str) -> &mut Self {
        let (from, to) = (Vec::from_iter(self.path.split('/')), Vec::from_iter(to.split('/')));
        let shared = from.iter().zip(&to[..to.len() - 1]).take_while(|(a, b)| a == b).count();
        let target = "../".repeat(from.len() - shared) + &to[shared..].join("/");
        self.add(name, Kind::Link(target))
    }
}
