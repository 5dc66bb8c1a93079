//! The items that a crate exports, by its expanded source. Their types and values are rustc's to
//! tell.

use std::collections::HashMap;

use syn::parse::Parser;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, ForeignItem, ImplItem, Item, Lit, Member, Signature};

use super::cargo::ALIAS;
use super::scopes::{Definition, Scopes, is_public};
use super::source;
use crate::error::{Error, Result};

#[derive(Debug, Default)]
pub(super) struct Exports {
    pub items: Vec<Export>,
    pub bit_fields: Vec<BitField>,
    /// What it exports of other crates.
    pub foreign: Vec<String>,
}

#[derive(Debug)]
pub(super) struct Export {
    /// How the probe names it.
    pub path: String,
    /// What C may call it, the likeliest first.
    pub c_names: Vec<String>,
    pub kind: ExportKind,
    pub module: usize,
}

#[derive(Debug)]
pub(super) enum ExportKind {
    /// A struct or a union, and whether a `repr` fixes its layout.
    Record { is_fixed: bool },
    /// An alias or an enum.
    Alias,
    /// A constant, and the expression for its value.
    Constant(String),
    /// The same, for a variant or an associated constant.
    Member(String),
    /// A function with C's calling convention, or a variable: an expression that points to it, and
    /// the symbol that it needs of a library, unless Rust defines it.
    Symbol { pointer: String, links_to: Option<String> },
    /// Any other function, which may stand for a macro or an inline function.
    Inline,
}

/// A bit-field, for which bindgen wrote a method that reads it from a field of bytes.
#[derive(Debug)]
pub(super) struct BitField {
    pub module: usize,
    pub owner: String,
    pub name: String,
    /// The field of bytes.
    pub unit: String,
    pub first: usize,
    pub len: usize,
    /// How the probe names the method.
    pub getter: String,
}

impl Exports {
    pub(super) fn parse(source: &str) -> Result<Self> {
        let items = source::items.parse_str(source);
        let items =
            items.map_err(|cause| Error::unreadable("the crate's expanded source", cause))?;
        let scopes = Scopes::new(&items);
        let mut impls = HashMap::<_, Vec<_>>::new();
        for (module, block) in scopes.impls.iter().filter(|it| it.1.generics.params.is_empty()) {
            let syn::Type::Path(ty) = &*block.self_ty else { continue };
            let path: Vec<_> = ty.path.segments.iter().map(|it| it.ident.to_string()).collect();
            if let Some(Definition::Item(_, item)) = scopes.resolve(*module, &path) {
                impls.entry(std::ptr::from_ref(item)).or_default().extend(&block.items);
            }
        }
        let mut exports = Self { foreign: scopes.foreign.clone(), ..Self::default() };
        for (path, definition) in scopes.exports() {
            let [.., outer, name] = &[&[ALIAS.into()], &path[..]].concat()[..] else { continue };
            // bindgen puts an enum's constants in a module, where its type is `Type`.
            let name = if name == "Type" { outer } else { name };
            let path = format!("{ALIAS}::{}", path.join("::"));
            match definition {
                Definition::Item(module, item) => {
                    exports.item(&path, name, module, item);
                    let members = impls.remove(&std::ptr::from_ref(item)).unwrap_or_default();
                    members.iter().for_each(|it| exports.associated(&path, name, module, it));
                }
                Definition::Foreign(item, abi) => exports.foreign(&path, name, item, abi),
                Definition::Module(_) => {}
            }
        }
        Ok(exports)
    }

    fn add(&mut self, path: &str, name: &str, module: usize, kind: ExportKind) -> &mut Vec<String> {
        let name = name.trim_start_matches("r#");
        let keyword = name.strip_suffix('_');
        let c_names = [name].into_iter().chain(keyword).map(Into::into).collect();
        let index = self.items.len();
        self.items.push(Export { path: path.into(), c_names, kind, module });
        &mut self.items[index].c_names
    }

    fn item(&mut self, path: &str, name: &str, module: usize, item: &Item) {
        let kind = match item {
            Item::Struct(it) if it.generics.params.is_empty() => {
                ExportKind::Record { is_fixed: it.fields.len() < 2 || has_repr(&it.attrs) }
            }
            Item::Union(it) if it.generics.params.is_empty() => {
                ExportKind::Record { is_fixed: has_repr(&it.attrs) }
            }
            Item::Type(it) if it.generics.params.is_empty() => ExportKind::Alias,
            Item::Enum(it) if it.variants.iter().all(|it| it.fields.is_empty()) => {
                for variant in it.variants.iter().map(|it| it.ident.to_string()) {
                    let path = format!("{path}::{variant}");
                    self.add(
                        &path,
                        &variant,
                        module,
                        ExportKind::Member(format!("{path} as i128")),
                    );
                }
                ExportKind::Alias
            }
            Item::Const(it) => {
                let names = self.add(path, name, module, ExportKind::Constant(path.into()));
                // By default, bindgen puts the name of the enum in front.
                if let syn::Type::Path(ty) = &*it.ty {
                    let prefix = ty.path.segments.last().map(|it| format!("{}_", it.ident));
                    names.extend(prefix.and_then(|it| name.strip_prefix(&it)).map(Into::into));
                }
                return;
            }
            Item::Static(_) => ExportKind::Constant(path.into()),
            Item::Fn(it) => match &it.sig.abi {
                Some(abi) => {
                    ExportKind::Symbol { pointer: pointer(path, &it.sig, abi), links_to: None }
                }
                // As the macros for ioctl numbers make.
                None if it.sig.constness.is_some() && it.sig.inputs.is_empty() => {
                    ExportKind::Constant(format!("unsafe {{ {path}() }}"))
                }
                None => ExportKind::Inline,
            },
            _ => return,
        };
        self.add(path, name, module, kind);
    }

    fn associated(&mut self, path: &str, owner: &str, module: usize, item: &ImplItem) {
        match item {
            ImplItem::Const(it) if is_public(&it.vis) => {
                let path = format!("{path}::{}", it.ident);
                self.add(&path, &it.ident.to_string(), module, ExportKind::Member(path.clone()));
            }
            ImplItem::Fn(it) if it.sig.receiver().is_some() && it.sig.inputs.len() == 1 => {
                let mut read = BitRead::default();
                read.visit_block(&it.block);
                if let (Some(unit), &[first, len]) = (read.unit, &read.numbers[..]) {
                    let (name, owner) = (it.sig.ident.to_string(), owner.into());
                    let getter = format!("{path}::{name}");
                    self.bit_fields.push(BitField {
                        module,
                        owner,
                        name,
                        unit,
                        first,
                        len,
                        getter,
                    });
                }
            }
            _ => {}
        }
    }

    fn foreign(&mut self, path: &str, name: &str, item: &ForeignItem, abi: &syn::Abi) {
        let (pointer, attributes, declared) = match item {
            ForeignItem::Fn(it) => (pointer(path, &it.sig, abi), &it.attrs, &it.sig.ident),
            ForeignItem::Static(it) => (format!("&raw const {path}"), &it.attrs, &it.ident),
            _ => return,
        };
        let link_name =
            attributes.iter().filter(|it| it.path().is_ident("link_name")).find_map(|it| {
                let Expr::Lit(literal) = &it.meta.require_name_value().ok()?.value else {
                    return None;
                };
                if let Lit::Str(text) = &literal.lit {
                    Some(text.value().replace('\u{1}', ""))
                } else {
                    None
                }
            });
        let links_to = link_name.clone().or(Some(declared.to_string().replace("r#", "")));
        let names = self.add(path, name, 0, ExportKind::Symbol { pointer, links_to });
        names.splice(..0, link_name);
    }
}

fn has_repr(attributes: &[Attribute]) -> bool {
    let lists = attributes.iter().filter(|it| it.path().is_ident("repr"));
    lists.filter_map(|it| it.meta.require_list().ok()).any(|list| {
        list.tokens.to_string().split(',').any(|it| ["C", "transparent"].contains(&it.trim()))
    })
}

/// The function at `path` as a pointer, whose parameters rustc infers.
fn pointer(path: &str, signature: &Signature, abi: &syn::Abi) -> String {
    let abi = abi.name.as_ref().map_or("C".into(), syn::LitStr::value);
    let (parameters, rest) = ("_, ".repeat(signature.inputs.len()), signature.variadic.as_ref());
    format!("{path} as unsafe extern {abi:?} fn({parameters}{}) -> _", rest.map_or("", |_| "..."))
}

/// Finds `self._bitfield_1.get(3usize, 2u8)`, or the same with the numbers as generic arguments.
#[derive(Default)]
struct BitRead {
    unit: Option<String>,
    numbers: Vec<usize>,
}

impl Visit<'_> for BitRead {
    fn visit_expr_method_call(&mut self, call: &syn::ExprMethodCall) {
        if let Expr::Field(syn::ExprField { member: Member::Named(unit), .. }) = &*call.receiver
            && unit.to_string().starts_with("_bitfield_")
        {
            self.unit = Some(unit.to_string());
        }
        visit::visit_expr_method_call(self, call);
    }

    fn visit_lit_int(&mut self, number: &syn::LitInt) {
        self.numbers.extend(number.base10_parse::<usize>().ok().filter(|_| self.unit.is_some()));
    }
}
