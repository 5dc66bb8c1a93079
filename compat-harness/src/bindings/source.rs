//! Parsing a crate's expanded source, of any edition.

use proc_macro2::{Delimiter, TokenTree};
use syn::parse::ParseStream;
use syn::parse::discouraged::Speculative;
use syn::{Attribute, Item, ItemMod, Result, Token, Visibility};

/// The items of a module, without those that syn does not take. Those are traits and functions in
/// the syntax of 2015 or of a nightly, which are no bindings.
pub(super) fn items(input: ParseStream<'_>) -> Result<Vec<Item>> {
    input.call(Attribute::parse_inner)?;
    let mut items = Vec::new();
    while !input.is_empty() {
        let mut parsed =
            [module, <Item as syn::parse::Parse>::parse].into_iter().filter_map(|parse| {
                let fork = input.fork();
                parse(&fork).ok().inspect(|_| input.advance_to(&fork))
            });
        match parsed.next() {
            Some(item) => items.push(item),
            None => while !input.is_empty() && !ends_an_item(&input.parse()?) {},
        }
    }
    Ok(items)
}

fn module(input: ParseStream<'_>) -> Result<Item> {
    let attrs = input.call(Attribute::parse_outer)?;
    let (vis, mod_token, ident): (Visibility, Token![mod], _) =
        (input.parse()?, input.parse()?, input.parse()?);
    let inner;
    let content = Some((syn::braced!(inner in input), items(&inner)?));
    Ok(Item::Mod(ItemMod { attrs, vis, unsafety: None, mod_token, ident, content, semi: None }))
}

fn ends_an_item(token: &TokenTree) -> bool {
    match token {
        TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
        TokenTree::Punct(punctuation) => punctuation.as_char() == ';',
        _ => false,
    }
}
