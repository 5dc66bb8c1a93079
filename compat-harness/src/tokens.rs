//! C's tokens, as far as it takes to find names and to count brackets.

/// The identifiers, numbers, literals and punctuation characters of `text`, without its comments.
pub(crate) fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        loop {
            text = text.trim_start();
            let end = match text.as_bytes() {
                [b'/', b'*', ..] => "*/",
                [b'/', b'/', ..] => "\n",
                _ => break,
            };
            text = text[2..].split_once(end).unwrap_or_default().1;
        }
        let first = text.chars().next()?;
        let len = match first {
            '"' | '\'' => {
                let mut is_escaped = true;
                let end = text.find(|c| {
                    let is_end = !is_escaped && (c == first || c == '\n');
                    is_escaped = !is_escaped && c == '\\';
                    is_end
                });
                end.map_or(text.len(), |end| end + 1)
            }
            _ if is_word(first) => text.find(|c| !is_word(c)).unwrap_or(text.len()),
            _ => first.len_utf8(),
        };
        let token;
        (token, text) = text.split_at(len);
        Some(token)
    })
}

pub(crate) fn is_identifier(token: &str) -> bool {
    token.starts_with(|c: char| is_word(c) && !c.is_ascii_digit())
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}
