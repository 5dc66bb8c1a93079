//! Enums as text.

use core::fmt;

use crate::text::{self, ParseError};

/// What the values of an enum are called. [`words!`](crate::words) makes one.
#[derive(Clone, Copy, Debug)]
pub struct Words {
    /// The names of its constants, with their numbers.
    pub constants: &'static [(&'static str, u64)],
    /// The tools' words for a number. The first is printed, in place of the constant's name.
    pub spellings: &'static [(&'static [&'static str], u64)],
    /// The error for any other text.
    pub error: ParseError,
}

impl Words {
    fn all(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let spellings = self.spellings.iter();
        let spelt = spellings.flat_map(|(words, code)| words.iter().map(|word| (*word, *code)));
        spelt.chain(self.constants.iter().copied())
    }

    /// Prints the word for `code`, or `unknown (7)`.
    ///
    /// # Errors
    ///
    /// The formatter's.
    pub fn print(&self, code: u64, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.all().find(|it| it.1 == code) {
            Some((word, _)) => f.pad(word),
            None => text::pad(f, format_args!("unknown ({code})")),
        }
    }

    /// Reads a word, a number, or both as in `4: ACTIVE` and `ACTIVE (4)`. Case, spaces, hyphens
    /// and underscores in a word do not matter.
    ///
    /// # Errors
    ///
    /// [`error`](Self::error) for an unknown word, a number too large for `T`, or a word and a
    /// number that disagree.
    pub fn parse<T: TryFrom<u64>>(&self, text: &str) -> Result<T, ParseError> {
        fn letters(word: &str) -> impl Iterator<Item = u8> {
            word.bytes().filter(|it| !b" _-".contains(it)).map(|it| it.to_ascii_lowercase())
        }
        let code_of = |text: &str| {
            let named = self.all().find(|(word, _)| letters(word).eq(letters(text)));
            named
                .map(|it| it.1)
                .or_else(|| crate::number::in_decimal(text, "code").ok()??.try_into().ok())
        };
        let code = text::coded(text, code_of, |a, b| a == b);
        code.and_then(|code| code.try_into().ok()).ok_or(self.error)
    }
}

/// Implements `Display` and `FromStr` for the enums of [`open_enum!`](crate::open_enum), as
/// [`Words`] prints and parses. Each has what it is called and what an error says was expected.
///
/// ```
/// ib_types::open_enum! {
///     /// A colour.
///     pub struct Colour(u8) { RED = 1, GREY = 2 }
/// }
/// ib_types::words! {
///     Colour("colour", "red or grey") { GREY = "grey" | "gray" }
/// }
///
/// assert_eq!(format!("{} {} {}", Colour(1), Colour(2), Colour(7)), "RED grey unknown (7)");
/// assert_eq!("2: Gray".parse(), Ok(Colour::GREY));
/// ```
#[macro_export]
macro_rules! words {
    ($(
        $name:ident($what:literal, $expected:literal) {
            $($constant:ident = $($word:literal)|+),* $(,)?
        }
    )*) => {$(
        const _: () = {
            const WORDS: $crate::text::Words = $crate::text::Words {
                constants: <$name as $crate::layout::Named>::NAMES,
                spellings: &[$((&[$($word),+], $name::$constant.0 as u64)),*],
                error: $crate::ParseError::new($what, $expected),
            };

            impl ::core::fmt::Display for $name {
                fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                    WORDS.print(self.0.into(), f)
                }
            }

            impl ::core::str::FromStr for $name {
                type Err = $crate::ParseError;

                fn from_str(text: &str) -> ::core::result::Result<Self, Self::Err> {
                    WORDS.parse(text).map(Self)
                }
            }
        };
    )*};
}
