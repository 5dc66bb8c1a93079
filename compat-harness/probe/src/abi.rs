//! The list of what Rust claims about C.

use core::fmt::Display;

use ib_types::layout::{Describe, Named, Shape};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::spans::Spans;
use crate::stream::{DIRT, Port, Tag};

/// The room that an [`Abi::encoding`] or an [`Abi::padded`] has.
const MAX_ENCODING: usize = 4096;

/// A type whose bytes can be compared with C's: described, without implicit padding, and valid
/// whatever its bytes are.
pub trait Record: Describe + Default + FromBytes + IntoBytes + Immutable {}

impl<T: Describe + Default + FromBytes + IntoBytes + Immutable> Record for T {}

/// A list of headers, each followed by what Rust has of it.
///
/// Rules name their subject as findings do: `STRUCT`, `STRUCT.FIELD`, `CONSTANT`, `sizeof(STRUCT)`
/// or `alignof(STRUCT)`. In [`exempt`](Self::exempt) and [`optional`](Self::optional), `*` stands
/// for any text and `|` separates alternatives.
///
/// ```
/// use compat_probe::{Abi, stream::Port};
///
/// // A probe for another target would send to its standard output.
/// let mut stream = Vec::new();
/// let port = Port { send: &mut |bytes| stream.extend_from_slice(bytes), receive: &mut || 0 };
/// Abi::new(port).header("sys/poll.h").partial().constant("POLLOUT", 4);
/// assert!(stream.ends_with(b"POLLOUT\0\x04\0\0\0\0\0\0\0"));
/// ```
#[derive(Debug)]
pub struct Abi<'a> {
    port: Port<'a>,
}

impl<'a> Abi<'a> {
    /// A list that reports through `port`. The harness makes one for each run of a probe.
    pub fn new(port: Port<'a>) -> Self {
        Self { port }
    }

    fn item(&mut self, tag: Tag, texts: &[&dyn Display]) -> &mut Self {
        self.port.tag(tag);
        for text in texts {
            self.port.text(text);
        }
        self
    }

    /// Starts on the header `<name>`. Every struct, field and constant that it declares must be
    /// listed or exempt.
    pub fn header(&mut self, name: &str) -> &mut Self {
        self.item(Tag::HEADER, &[&name])
    }

    /// Says that Rust mirrors only a part of this header. The listed structs must still be whole.
    pub fn partial(&mut self) -> &mut Self {
        self.item(Tag::PARTIAL, &[])
    }

    /// Gives the text of a header that is not installed anywhere.
    pub fn source(&mut self, text: &str) -> &mut Self {
        self.item(Tag::SOURCE, &[&text])
    }

    /// Names a header to include before this one.
    pub fn after(&mut self, name: &str) -> &mut Self {
        self.item(Tag::AFTER, &[&name])
    }

    /// Says which Linux the list is complete for. What later headers add is no failure.
    pub fn as_of_linux(&mut self, major: u8, minor: u8) -> &mut Self {
        self.port.tag(Tag::AS_OF_LINUX).number(major.into()).number(minor.into());
        self
    }

    /// Names a constant that marks a header as newer than the list. What it adds is no failure.
    pub fn newer_if_declared(&mut self, constant: &str) -> &mut Self {
        self.item(Tag::NEWER_IF, &[&constant])
    }

    /// Accepts any difference in `subjects`, for a reason that the report repeats.
    pub fn exempt(&mut self, subjects: &str, reason: &str) -> &mut Self {
        self.item(Tag::EXEMPT, &[&subjects, &reason])
    }

    /// Accepts a header that lacks `subjects`, as an older one may.
    pub fn optional(&mut self, subjects: &str, reason: &str) -> &mut Self {
        self.item(Tag::OPTIONAL, &[&subjects, &reason])
    }

    /// Gives C's name for a field or a constant, used where C does not have Rust's.
    pub fn alias(&mut self, subject: &str, c_name: &str) -> &mut Self {
        self.item(Tag::ALIAS, &[&subject, &c_name])
    }

    /// Says that a field is big-endian, though C declares it as a plain integer.
    pub fn big_endian(&mut self, field: &str) -> &mut Self {
        self.item(Tag::BIG_ENDIAN, &[&field])
    }

    /// Checks the value of an enumerator or a macro.
    pub fn constant(&mut self, name: impl Display, value: u64) -> &mut Self {
        self.port.tag(Tag::CONSTANT).text(&name).number(value);
        self
    }

    /// Checks each value of `T` against the constant whose name is `pattern` with the value's name
    /// in place of `*`, as in `IBV_WC_*`.
    pub fn constants<T: Named>(&mut self, pattern: &str) -> &mut Self {
        let (prefix, suffix) = pattern.split_once('*').unwrap_or((pattern, ""));
        for (name, value) in T::NAMES {
            self.constant(format_args!("{prefix}{name}{suffix}"), *value);
        }
        self
    }

    /// Checks the layout of `T` but not its bytes, for a struct with pointers in it.
    pub fn layout<T: Describe>(&mut self) -> &mut Self {
        self.port.tag(Tag::LAYOUT).text(&c_name::<T>()).size(align_of::<T>()).shape(&T::SHAPE);
        self
    }

    /// Checks the size and the alignment of any struct, and the offset and the size of each of its
    /// fields, as [`spans!`](crate::spans!) has measured them.
    pub fn spans(&mut self, Spans { c_name, layout, fields }: Spans<'_>) -> &mut Self {
        self.port.tag(Tag::LAYOUT).text(&c_name).size(layout.align());
        self.port.tag(Tag::STRUCT).text(&c_name).size(layout.size()).size(fields.len());
        for (name, span) in fields {
            self.port.field(name, span.start).tag(Tag::OPAQUE).size(span.len());
        }
        self
    }

    /// Checks the layout and the bytes of `T` against the C struct that it names.
    pub fn record<T: Record>(&mut self) -> &mut Self {
        self.record_as::<T>(c_name::<T>())
    }

    /// Checks the layout and the bytes of `T` against the C struct `c_name`.
    pub fn record_as<T: Record>(&mut self, c_name: &str) -> &mut Self {
        self.port.tag(Tag::RECORD).text(&c_name).size(align_of::<T>()).shape(&T::SHAPE);
        let mut record = T::new_zeroed();
        record.as_mut_bytes().fill(DIRT);
        self.fill(&mut record);
        self.port.bytes(record.as_bytes()).bytes(T::default().as_bytes());

        record.as_mut_bytes().fill(DIRT);
        self.port.c_bytes(record.as_mut_bytes());
        self.send_values(&mut record);
        self
    }

    /// Checks the layout of a `T` that has implicit padding, and that it reads each field from C's
    /// bytes. Rust's own bytes cannot be looked at, since the padding is uninitialised.
    pub fn padded<T: Describe + FromBytes>(&mut self) -> &mut Self {
        const { assert!(size_of::<T>() <= MAX_ENCODING) };
        self.port.tag(Tag::RECORD).text(&c_name::<T>()).size(align_of::<T>()).shape(&T::SHAPE);
        self.fill(&mut T::new_zeroed());
        let mut bytes = [DIRT; MAX_ENCODING];
        self.port.bytes(&[]).bytes(&[]).c_bytes(&mut bytes);
        self.send_values(
            &mut T::read_from_prefix(&bytes).map_or(T::new_zeroed(), |(read, _)| read),
        );
        self
    }

    /// As [`padded`](Self::padded), for a `T` that is only the start of its C struct.
    pub fn prefix<T: Describe + FromBytes>(&mut self) -> &mut Self {
        self.item(Tag::PREFIX, &[&c_name::<T>()]).padded::<T>()
    }

    /// Checks a Rust encoder, and its decoder, against C code that does the same.
    ///
    /// Both sides start from a `T` with a distinct value in each field, which C has as `in`. The
    /// statements of `code` fill `out`, a zeroed and packed struct with these `members`. `encode`
    /// must write the same bytes over 4096 dirty ones and return their number, and `decode` must
    /// get back from C's bytes a `T` that encodes to them again.
    ///
    /// An encoding named after a member of a union, such as `wc.ex.imm_data`, accounts for it.
    /// It is left out if that member, or `T`'s struct, is [optional](Self::optional) and absent.
    pub fn encoding<T: Describe + FromZeros>(
        &mut self,
        name: impl Display,
        members: impl Display,
        code: impl Display,
        encode: impl Fn(&T, &mut [u8]) -> Option<usize>,
        decode: impl Fn(&[u8]) -> Option<T>,
    ) -> &mut Self {
        self.item(Tag::ENCODING, &[&name, &members, &code]).port.shape(&T::SHAPE);
        let mut input = T::new_zeroed();
        self.fill(&mut input);
        let decoded = decode(self.port.c_bytes(&mut [0; MAX_ENCODING]));
        for value in [Some(input), decoded] {
            let mut buf = [DIRT; MAX_ENCODING];
            let len = value.and_then(|value| encode(&value, &mut buf));
            self.port.bytes(len.and_then(|len| buf.get(..len)).unwrap_or_default());
        }
        self
    }

    /// Gives each integer a value of its own, which shows its byte order, and sends them.
    fn fill(&mut self, value: &mut impl Describe) {
        let mut next = 0x8877_6655_4433_2200_u64;
        value.update_ints(&mut |_| {
            next += 1;
            // A byte that looks like dirt could hide a field that was never written.
            next += u64::from(next as u8 == DIRT);
            next
        });
        self.send_values(value);
    }

    fn send_values(&mut self, value: &mut impl Describe) {
        value.update_ints(&mut |int| {
            self.port.number(int);
            int
        });
    }
}

/// The C struct that `T` mirrors, or else Rust's name for it, which C will not know.
pub(crate) fn c_name<T: Describe>() -> &'static str {
    match T::SHAPE {
        Shape::Record { c_name, .. } => c_name,
        _ => core::any::type_name::<T>(),
    }
}
