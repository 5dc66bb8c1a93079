//! How a baseline writes a type, such as `[be32; 4]` or `fn(*const struct path, u8) -> i32`.

use std::iter::Peekable;
use std::vec;

use crate::tokens::{is_identifier, tokens};
use crate::types::{ByteOrder, Kind, Type};

/// The largest number that a size, an offset or a length may be.
pub(super) const MAX_SIZE: usize = usize::MAX / 32;

/// The most that one type may be nested in another.
const MAX_DEPTH: usize = 100;

/// `declare` is given each struct that `ty` holds by value, and returns the name to write for it.
pub(super) fn print(ty: &Type, declare: &mut dyn FnMut(&Type) -> String) -> String {
    let bits = 8 * ty.size;
    match &ty.kind {
        Kind::Int { order: ByteOrder::Big, .. } => format!("be{bits}"),
        Kind::Int { order: ByteOrder::Little, .. } => format!("le{bits}"),
        Kind::Int { signed, .. } => format!("{}{bits}", sign(*signed)),
        Kind::Float => format!("f{bits}"),
        Kind::Bits { first, len, signed } => format!("bits({first}, {}{len})", sign(*signed)),
        Kind::Array { element, len: 0 } => format!("[{}]", print(element, declare)),
        Kind::Array { element, len } => format!("[{}; {len}]", print(element, declare)),
        Kind::Struct { .. } => declare(ty),
        Kind::Pointer { to, is_const } => {
            format!("*{}{}", if *is_const { "const " } else { "" }, print(to, declare))
        }
        Kind::Function { parameters, result, is_variadic } => {
            let mut list: Vec<_> = parameters.iter().map(|it| print(it, declare)).collect();
            list.extend(is_variadic.then(|| "...".into()));
            format!("fn({}) -> {}", list.join(", "), print(result, declare))
        }
        Kind::Named(name) if ty.size == 0 => format!("named({name})"),
        Kind::Named(name) => format!("named({name}, {})", ty.size),
        Kind::Void | Kind::Opaque => "void".into(),
    }
}

fn sign(signed: Option<bool>) -> &'static str {
    signed.map_or("int", |signed| if signed { "i" } else { "u" })
}

/// Reads types.
pub(super) struct Parser<'a> {
    tokens: Peekable<vec::IntoIter<&'a str>>,
    pointer_size: usize,
    /// Gives the struct of a name that `declare` returned.
    declared: &'a dyn Fn(&str) -> Option<Type>,
}

impl<'a> Parser<'a> {
    /// The type that is the whole of `text`.
    pub(super) fn parse(
        text: &'a str,
        pointer_size: usize,
        declared: &'a dyn Fn(&str) -> Option<Type>,
    ) -> Option<Type> {
        let tokens = Vec::from_iter(tokens(text)).into_iter().peekable();
        let mut parser = Self { tokens, pointer_size, declared };
        parser.ty(0).filter(|_| parser.tokens.next().is_none())
    }

    fn ty(&mut self, depth: usize) -> Option<Type> {
        let depth = Some(depth + 1).filter(|it| *it < MAX_DEPTH)?;
        let (size, kind) = match self.tokens.next()? {
            "void" => (0, Kind::Void),
            "*" => {
                let is_const = self.skip("const").is_some();
                (self.pointer_size, Kind::Pointer { to: self.ty(depth)?.into(), is_const })
            }
            "[" => {
                let element = self.ty(depth)?;
                let len = if self.skip(";").is_some() { self.number()? } else { 0 };
                self.skip("]").and(element.size.checked_mul(len).filter(|it| *it <= MAX_SIZE))?;
                return Some(Type::array(element, len));
            }
            "struct" | "union" => {
                let mut name = self.tokens.next()?.to_owned();
                while self.skip(".").is_some() {
                    name = format!("{name}.{}", self.tokens.next()?);
                }
                return (self.declared)(&name);
            }
            "named" => {
                self.skip("(")?;
                let name = self.tokens.next_if(|it| is_identifier(it)).unwrap_or_default();
                let size = if self.skip(",").is_some() { self.number()? } else { 0 };
                self.skip(")").map(|()| (size, Kind::Named(name.into())))?
            }
            "bits" => {
                let first = self.skip("(").and_then(|()| self.number())?;
                let (len, signed) = self.skip(",").and_then(|()| integer(self.tokens.next()?))?;
                self.skip(")")
                    .map(|()| ((first + len).div_ceil(8), Kind::Bits { first, len, signed }))?
            }
            "fn" => (0, self.function(depth)?),
            word => return scalar(word),
        };
        Some(Type { size, kind })
    }

    fn function(&mut self, depth: usize) -> Option<Kind> {
        let (mut parameters, mut is_variadic) = (Vec::new(), false);
        self.skip("(")?;
        while self.skip(")").is_none() {
            match self.skip(".") {
                Some(()) => is_variadic = true,
                None => parameters.push(self.ty(depth)?),
            }
            self.skip(",");
        }
        self.skip("-").and_then(|()| self.skip(">"))?;
        Some(Kind::Function { parameters, result: self.ty(depth)?.into(), is_variadic })
    }

    fn skip(&mut self, token: &str) -> Option<()> {
        self.tokens.next_if(|it| *it == token).map(drop)
    }

    fn number(&mut self) -> Option<usize> {
        self.tokens.next()?.parse().ok().filter(|it| *it <= MAX_SIZE)
    }
}

fn scalar(word: &str) -> Option<Type> {
    let (letters, bits) = split(word)?;
    let ordered = |order| Kind::Int { signed: Some(false), order };
    let kind = match letters {
        "f" => Kind::Float,
        "be" => ordered(ByteOrder::Big),
        "le" => ordered(ByteOrder::Little),
        _ => Kind::Int { signed: integer(word)?.1, order: ByteOrder::Host },
    };
    (bits % 8 == 0).then_some(Type { size: bits / 8, kind })
}

/// The bits and the sign of a word such as `u3`.
fn integer(word: &str) -> Option<(usize, Option<bool>)> {
    let (letters, bits) = split(word)?;
    [None, Some(true), Some(false)].into_iter().find(|it| sign(*it) == letters).map(|it| (bits, it))
}

fn split(word: &str) -> Option<(&str, usize)> {
    let (letters, digits) = word.split_at(word.find(|c: char| c.is_ascii_digit())?);
    Some((letters, digits.parse::<u16>().ok()?.into()))
}
