//! The layout of a struct that does not describe itself.

use core::alloc::Layout;
use core::ops::Range;

/// Where the fields of a struct lie. [`spans!`](crate::spans!) makes it, for
/// [`Abi::spans`](crate::Abi::spans).
#[derive(Clone, Copy, Debug)]
pub struct Spans<'a> {
    /// The tag of the C struct.
    pub c_name: &'a str,
    /// The size and the alignment of the Rust struct.
    pub layout: Layout,
    /// The name of each field, and the bytes that it takes.
    pub fields: &'a [(&'a str, Range<usize>)],
}

/// Measures a struct by the names of its fields.
///
/// It needs no trait of the struct or of its fields, so it serves for another crate's, such as
/// `libc`'s or bindgen's, and for fields that are unions or function pointers. Signs and byte order
/// are not seen.
///
/// ```
/// #[repr(C)]
/// struct Hook {
///     id: u16,
///     call: Option<extern "C" fn()>,
/// }
///
/// fn list(abi: &mut compat_probe::Abi<'_>) {
///     abi.header("hook.h").spans(compat_probe::spans!(Hook = "hook" { id, call }));
/// }
/// ```
#[macro_export]
macro_rules! spans {
    ($name:path = $c_name:literal { $($field:ident),* $(,)? }) => {
        $crate::Spans {
            c_name: $c_name,
            layout: ::core::alloc::Layout::new::<$name>(),
            fields: &[$((stringify!($field), $crate::span_of!($name, $field))),*],
        }
    };
}
