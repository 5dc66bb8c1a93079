//! Rust source as tokens, which unlike a syntax tree show what is inside a macro's call.

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A token, without its place in the file.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Token {
    /// An identifier or a keyword.
    Word(String),
    Literal(String),
    Mark(char),
    Group(Delimiter, Vec<Token>),
}

pub(crate) fn parse(text: &str) -> Vec<Token> {
    convert(text.parse().unwrap_or_else(|error| panic!("{error} in:\n{text}")))
}

fn convert(stream: TokenStream) -> Vec<Token> {
    let token = |tree| match tree {
        TokenTree::Ident(it) => Token::Word(it.to_string()),
        TokenTree::Literal(it) => Token::Literal(it.to_string()),
        TokenTree::Punct(it) => Token::Mark(it.as_char()),
        TokenTree::Group(it) => Token::Group(it.delimiter(), convert(it.stream())),
    };
    stream.into_iter().map(token).collect()
}

impl Token {
    pub(crate) fn word(&self) -> Option<&str> {
        match self {
            Self::Word(word) => Some(word),
            _ => None,
        }
    }

    /// Whether it is the last of an item.
    pub(crate) fn ends_item(&self) -> bool {
        matches!(self, Self::Mark(';') | Self::Group(Delimiter::Brace, _))
    }
}

/// All but the groups themselves, however deep.
pub(crate) fn leaves(tokens: &[Token]) -> Vec<&Token> {
    let mut all = Vec::new();
    for token in tokens {
        match token {
            Token::Group(_, inner) => all.extend(leaves(inner)),
            _ => all.push(token),
        }
    }
    all
}

/// Every word, however deep.
pub(crate) fn words(tokens: &[Token]) -> Vec<&str> {
    leaves(tokens).into_iter().filter_map(Token::word).collect()
}

/// The words of the path `a::b::c` at the start of `tokens`, and the tokens after it.
pub(crate) fn path(mut tokens: &[Token]) -> (Vec<&str>, &[Token]) {
    let mut segments = Vec::new();
    while let [Token::Word(word), rest @ ..] = tokens {
        segments.push(word.as_str());
        match rest {
            [Token::Mark(':'), Token::Mark(':'), Token::Word(_), ..] => tokens = &rest[2..],
            _ => return (segments, rest),
        }
    }
    (segments, tokens)
}

/// The tokens before the next `;`, and those from there on.
pub(crate) fn statement(tokens: &[Token]) -> (&[Token], &[Token]) {
    tokens.split_at(tokens.iter().position(|it| *it == Token::Mark(';')).unwrap_or(tokens.len()))
}
