//! Which constants may change: those that no program sends, but that count or sum up others.

use heck::ToShoutySnakeCase;

use crate::interface::{Interface, Item, What};
use crate::value::Value;

/// The words that make a name a sentinel's wherever they stand in it.
const COUNTS: [&str; 5] = ["LAST", "NBITS", "NR", "NUM", "TOTAL"];

/// And those that a value's name may have too, in its middle, as `ATTR_MAX_WR` has.
const BOUNDS: [&str; 6] = ["CNT", "COUNT", "END", "LIMIT", "MAX", "SENTINEL"];

/// What a sentinel's name may end in after one of those, besides a plural.
const BOUNDED: [&str; 5] = ["ID", "INDEX", "SHIFT", "TYPE", "VALUE"];

/// The words in the name of a set of flags.
const MASKS: [&str; 8] =
    ["ALL", "FEATURES", "FLAGS", "KNOWN", "MASK", "SUPP", "SUPPORTED", "VALID"];

/// Why the new value of a constant breaks nothing. Each of `headers` has one version of it.
pub(super) fn excuse(
    old: &Item,
    new: &Item,
    [before, after]: [&Interface; 2],
) -> Option<&'static str> {
    let (
        What::Constant { value: first, is_ioctl, .. },
        What::Constant { value: second @ Value::Int { size, .. }, .. },
    ) = (&old.what, &new.what)
    else {
        return None;
    };
    let (a, b) = first.integer().zip(second.integer())?;
    // What ends a series grows only because the series has.
    let has_cause = !neighbours(old, before)[0] || neighbours(new, after)[0];
    if first.has_bits_of(second, &[*size]) {
        Some("the same bits")
    } else if *is_ioctl || is_a_request(old) {
        None
    } else if b > a && has_cause && is_sentinel(old, before) {
        Some("a sentinel or a limit that grew")
    } else if a & b == a && is_mask(old, before) {
        Some("a mask that grew")
    } else {
        None
    }
}

/// Whether `item` is a system call's number, or names a request such as `OP_GET_COUNT`.
fn is_a_request(item: &Item) -> bool {
    item.name.starts_with("__NR_")
        || (!item.name.starts_with("__") && has_word(item, &["GET", "QUERY"]))
}

/// Whether `item` says how many others there are, or how many there may be. Its name must say so,
/// and nothing may follow it in a series, as `CAP_NR_MEMSLOTS` follows `CAP_NR_VCPUS`.
pub(super) fn is_sentinel(item: &Item, header: &Interface) -> bool {
    let ([is_preceded, is_followed], words) = (neighbours(item, header), words(item));
    let Some((first, last)) = words.first().zip(words.last()) else { return false };
    let is_bound = is_in(first, &BOUNDS) || is_in(last, &BOUNDS) || last.ends_with("MAX");
    let is_of_a_number = !is_preceded || last.ends_with('S') || is_in(last, &BOUNDED);
    !is_followed
        && (is_bound || has_word(item, &COUNTS) || (has_word(item, &BOUNDS) && is_of_a_number))
}

/// Whether `item` is a set of flags, and not one of a series.
fn is_mask(item: &Item, header: &Interface) -> bool {
    let ([is_preceded, is_followed], words) = (neighbours(item, header), words(item));
    let has_many_bits = item.integer().is_some_and(|it| it.count_ones() > 2);
    let is_set =
        has_word(item, &MASKS) || (has_many_bits && words.iter().any(|it| it.ends_with('S')));
    !is_followed && (words.last().is_some_and(|it| is_in(it, &MASKS)) || (is_set && !is_preceded))
}

/// Whether the constant before `item`, and the one after it, are in a series with it: of its enum
/// or with its prefix, and with the next number or the next bit.
fn neighbours(item: &Item, header: &Interface) -> [bool; 2] {
    let constants: Vec<_> = header.own.iter().filter(|it| it.integer().is_some()).collect();
    let Some(index) = constants.iter().position(|it| it.name == item.name) else {
        return [false; 2];
    };
    let own = words(item);
    let is_telling =
        |word: &String| [&COUNTS[..], &BOUNDS, &MASKS].iter().any(|it| is_in(word, it));
    let prefix = own.iter().position(is_telling).unwrap_or(own.len().saturating_sub(1)).max(1);
    let is_related = |other: &&&Item| match (item.group(), other.group()) {
        (None, None) => words(other).get(..prefix) == own.get(..prefix),
        (a, b) => a == b,
    };
    let follows = |earlier: &Item, later: &Item| {
        let values = earlier.integer().zip(later.integer());
        values.is_some_and(|(a, b)| {
            b.checked_sub(1) == Some(a) || (b / 2 == a && b.count_ones() == 1)
        })
    };
    // `LAST` may be followed by a `COUNT` that is one more.
    let is_bound =
        |it: &Item| words(it).last().is_some_and(|it| is_in(it, &BOUNDS) || is_in(it, &COUNTS));
    let before = index.checked_sub(1).and_then(|it| constants.get(it)).filter(is_related);
    let after =
        constants.get(index + 1).filter(is_related).filter(|it| !(is_bound(it) && is_bound(item)));
    [before.is_some_and(|it| follows(it, item)), after.is_some_and(|it| follows(item, it))]
}

/// Whether the new constant `new` has taken the place of `old`, which is gone.
pub(super) fn is_twin(old: &Item, new: &Item, [before, after]: [&Interface; 2]) -> bool {
    if old.group().is_none() || new.group().is_none() || old.integer() != new.integer() {
        return false;
    }
    let siblings = before.own.iter().filter(|it| it.group() == old.group());
    let mut kept = siblings.filter_map(|it| after.own.iter().find(|other| other.name == it.name));
    // An enum whose every name changed is known by the words that its enumerators keep.
    let kept_words = words(old).iter().filter(|it| words(new).contains(it)).count();
    old.group() == new.group()
        || kept.any(|it| it.group() == new.group())
        || 2 * kept_words > words(old).len().max(words(new).len())
}

/// The words of its name in capitals, whether it is `OP_COUNT` or `kOpCount`.
fn words(item: &Item) -> Vec<String> {
    item.name.to_shouty_snake_case().split('_').map(Into::into).collect()
}

fn has_word(item: &Item, list: &[&str]) -> bool {
    words(item).iter().any(|word| is_in(word, list))
}

fn is_in(word: &str, list: &[&str]) -> bool {
    list.contains(&word)
}
