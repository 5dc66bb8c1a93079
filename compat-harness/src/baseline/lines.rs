//! A header's items as lines of text.
//!
//! They stand in the order of their declarations, and each struct comes before its uses.

use std::collections::HashMap;

use super::notation::{self, MAX_SIZE, Parser};
use crate::interface::{Interface, Item, What, calls};
use crate::types::{Field, Kind, Type};
use crate::value::Value;

/// What marks a struct of another header, to which an item points.
const INCLUDED: &str = ", included";

pub(super) fn print(interface: &Interface) -> String {
    let mut writer = Writer::default();
    interface.own.iter().for_each(|item| writer.item(item));
    for Item { name, what, .. } in &interface.included {
        if let What::Struct { ty, align } = what {
            writer.record(name, ty, &format!(", align {align}{INCLUDED}"));
        }
    }
    writer.text
}

/// The error is the first line of an item that cannot be read.
pub(super) fn parse(text: &str, pointer_size: usize) -> Result<Interface, &str> {
    let mut reader =
        Reader { pointer_size, structs: HashMap::new(), interface: Interface::default() };
    let mut lines = text.lines().filter(|line| !line.trim().is_empty()).peekable();
    while let Some(head) = lines.next() {
        let indented = || lines.next_if(|line| line.starts_with(char::is_whitespace));
        let body: Vec<_> = std::iter::from_fn(indented).map(str::trim).collect();
        reader.item(head.trim(), &body).ok_or(head.trim())?;
    }
    Ok(reader.interface)
}

#[derive(Default)]
struct Writer {
    text: String,
    /// The struct that was last written under each name.
    written: HashMap<String, Type>,
    group: Option<String>,
}

impl Writer {
    fn item(&mut self, Item { name, what, .. }: &Item) {
        let group = if let What::Constant { group, .. } = what { group.clone() } else { None };
        if let Some(group) = group.as_ref().filter(|_| group != self.group) {
            self.text += &format!("enum {group}\n");
        }
        self.group = group;
        let line = match what {
            What::Struct { ty, align } => {
                return self.record(name, ty, &format!(", align {align}"));
            }
            What::Typedef(ty) => format!("typedef {name}: {}", self.ty(name, ty)),
            What::Symbol { ty, is_static, label } => {
                let keyword = if *is_static { "static" } else { "extern" };
                let label = label.as_ref().map(|it| format!(" as {it}")).unwrap_or_default();
                format!("{keyword} {name}{label}: {}", self.ty(name, ty))
            }
            What::Constant { value, group: Some(_), .. } => format!("    {name} = {value}"),
            What::Constant { value, is_ioctl: true, .. } => format!("ioctl {name} = {value}"),
            What::Constant { value, .. } => format!("define {name} = {value}"),
            What::Macro { definition, values } => {
                let calls = calls(name, definition).into_iter().zip(values);
                let lines =
                    calls.filter_map(|(call, it)| Some(format!("\n    {call} = {}", it.as_ref()?)));
                format!("macro {name}{definition}{}", String::from_iter(lines))
            }
        };
        self.text += &(line + "\n");
    }

    /// Writes a struct. One without an alignment is no item, but a part of one.
    fn record(&mut self, name: &str, ty: &Type, align: &str) {
        let mut lines = String::new();
        for Field { name: field, offset, ty } in ty.fields() {
            let ty = self.ty(&format!("{name}.{field}"), ty);
            lines += &format!("    {offset} {field}: {ty}\n");
        }
        self.text += &format!("{} {name}: size {}{align}\n{lines}", keyword(ty), ty.size);
        self.written.insert(name.into(), ty.clone());
    }

    /// The notation of `ty`, whose structs are written first. One without a tag is called `place`.
    fn ty(&mut self, place: &str, ty: &Type) -> String {
        notation::print(ty, &mut |inner| {
            let name = inner.tag().unwrap_or(place);
            if self.written.get(name) != Some(inner) {
                self.record(name, inner, "");
            }
            format!("{} {name}", keyword(inner))
        })
    }
}

fn keyword(ty: &Type) -> &'static str {
    if ty.is_union() { "union" } else { "struct" }
}

struct Reader {
    pointer_size: usize,
    structs: HashMap<String, Type>,
    interface: Interface,
}

impl Reader {
    fn item(&mut self, head: &str, body: &[&str]) -> Option<()> {
        let (keyword, rest) = head.split_once(' ')?;
        let typed = || {
            let (name, ty) = rest.split_once(": ").filter(|_| body.is_empty())?;
            Some((name, self.ty(ty)?))
        };
        let (name, what) = match keyword {
            "struct" | "union" => return self.record(keyword == "union", rest, body),
            "enum" => {
                return body.iter().try_for_each(|line| self.constant(line, Some(rest), false));
            }
            "define" | "ioctl" if body.is_empty() => {
                return self.constant(rest, None, keyword == "ioctl");
            }
            "typedef" => typed().map(|(name, ty)| (name, What::Typedef(ty)))?,
            "extern" | "static" => {
                let (name, ty) = typed()?;
                let (name, label) =
                    name.split_once(" as ").map_or((name, None), |it| (it.0, Some(it.1.into())));
                (name, What::Symbol { ty, is_static: keyword == "static", label })
            }
            "macro" => {
                let (name, definition) = rest.split_at(rest.find('(')?);
                let value = |call: String| {
                    body.iter()
                        .find_map(|it| Value::parse(it.strip_prefix(&call)?.strip_prefix(" = ")?))
                };
                let values: Vec<_> = calls(name, definition).into_iter().map(value).collect();
                (values.iter().flatten().count() == body.len()).then_some(())?;
                (name, What::Macro { definition: definition.into(), values })
            }
            _ => return None,
        };
        self.interface.own.push(Item { name: name.into(), what, at: None });
        Some(())
    }

    fn constant(&mut self, line: &str, group: Option<&str>, is_ioctl: bool) -> Option<()> {
        let (name, value) = line.split_once(" = ")?;
        let what =
            What::Constant { value: Value::parse(value)?, group: group.map(Into::into), is_ioctl };
        self.interface.own.push(Item { name: name.into(), what, at: None });
        Some(())
    }

    fn record(&mut self, is_union: bool, head: &str, body: &[&str]) -> Option<()> {
        let number = |text: &str| text.parse().ok().filter(|it| *it <= MAX_SIZE);
        let field = |line: &&str| {
            let (offset, rest) = line.split_once(' ')?;
            let (name, ty) = rest.split_once(": ")?;
            Some(Field { name: name.into(), offset: number(offset)?, ty: self.ty(ty)? })
        };
        let fields = body.iter().map(field).collect::<Option<_>>()?;
        let (is_included, head) = (head.ends_with(INCLUDED), head.trim_end_matches(INCLUDED));
        let (name, numbers) = head.split_once(": size ")?;
        let (size, align) =
            numbers.split_once(", align ").map_or((numbers, None), |it| (it.0, Some(it.1)));
        let tag = (!name.contains('.')).then(|| name.into());
        let ty = Type { size: number(size)?, kind: Kind::Struct { tag, is_union, fields } };
        if let Some(align) = align {
            let what = What::Struct { ty: ty.clone(), align: number(align)? };
            let Interface { own, included } = &mut self.interface;
            if is_included { included } else { own }.push(Item {
                name: name.into(),
                what,
                at: None,
            });
        }
        self.structs.insert(name.into(), ty);
        Some(())
    }

    fn ty(&self, text: &str) -> Option<Type> {
        Parser::parse(text, self.pointer_size, &|name| self.structs.get(name).cloned())
    }
}
