//! The stream from a probe to the harness. It reads the same whatever the probe's target.
//!
//! An item is a [`Tag`] and its values. A number is 8 bytes, little-endian; bytes follow their
//! count; text ends in a zero. The harness runs a probe twice, and the second time gives it C's
//! bytes for each record and encoding, in order.

use core::fmt::{self, Display, Write};

use ib_types::layout::Shape;

/// What memory holds before either side fills it.
pub const DIRT: u8 = 0xa5;

ib_types::open_enum! {
    /// What follows in the stream.
    pub struct Tag(u64) {
        HEADER = 1,
        PARTIAL = 2,
        SOURCE = 3,
        AFTER = 4,
        AS_OF_LINUX = 5,
        NEWER_IF = 6,
        EXEMPT = 7,
        OPTIONAL = 8,
        ALIAS = 9,
        BIG_ENDIAN = 10,
        CONSTANT = 11,
        LAYOUT = 12,
        RECORD = 13,
        ENCODING = 14,
        INT = 15,
        FLOAT = 16,
        ARRAY = 17,
        STRUCT = 18,
        PREFIX = 19,
        OPAQUE = 20,
    }
}

/// A probe's ends of the two streams.
pub struct Port<'a> {
    /// Takes the next bytes for the harness.
    pub send: &'a mut dyn FnMut(&[u8]),
    /// Gives the next byte from the harness, or 0 after the last.
    pub receive: &'a mut dyn FnMut() -> u8,
}

impl Port<'_> {
    pub(crate) fn number(&mut self, number: u64) -> &mut Self {
        (self.send)(&number.to_le_bytes());
        self
    }

    pub(crate) fn tag(&mut self, tag: Tag) -> &mut Self {
        self.number(tag.0)
    }

    pub(crate) fn size(&mut self, size: usize) -> &mut Self {
        self.number(size as u64)
    }

    pub(crate) fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        (self.size(bytes.len()).send)(bytes);
        self
    }

    pub(crate) fn text(&mut self, text: &dyn Display) -> &mut Self {
        // Sending cannot fail, and a `Display` that does leaves a name that C will not know.
        let _ = write!(self, "{text}");
        (self.send)(&[0]);
        self
    }

    /// Starts a field of a struct. Its type follows.
    pub(crate) fn field(&mut self, name: &str, offset: usize) -> &mut Self {
        self.text(&name.trim_start_matches("r#")).size(offset)
    }

    pub(crate) fn shape(&mut self, shape: &Shape) -> &mut Self {
        match *shape {
            Shape::Int { size, signed, order } => {
                self.tag(Tag::INT).size(size).number(signed.into()).number(order as u64)
            }
            Shape::Float { size } => self.tag(Tag::FLOAT).size(size),
            Shape::Array { element, len } => self.tag(Tag::ARRAY).size(len).shape(element),
            Shape::Record { c_name, size, fields, .. } => {
                self.tag(Tag::STRUCT).text(&c_name).size(size).size(fields.len());
                for field in fields {
                    self.field(field.name, field.offset).shape(field.shape);
                }
                self
            }
        }
    }

    /// Receives C's bytes for the current item, and returns as many as fit `buf`.
    pub(crate) fn c_bytes<'b>(&mut self, buf: &'b mut [u8]) -> &'b [u8] {
        let len = u64::from_le_bytes(core::array::from_fn(|_| (self.receive)())) as usize;
        for index in 0..len {
            let byte = (self.receive)();
            if let Some(slot) = buf.get_mut(index) {
                *slot = byte;
            }
        }
        &buf[..len.min(buf.len())]
    }
}

impl Write for Port<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for (index, part) in text.split('\0').enumerate() {
            (self.send)(if index > 0 { b"\\0" } else { b"" });
            (self.send)(part.as_bytes());
        }
        Ok(())
    }
}

impl fmt::Debug for Port<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Port").finish_non_exhaustive()
    }
}
