//! Finding the table of extended verbs, which lies before an `ibv_context`.

use crate::abi::extended::{VerbsContext, WholeContext};
use crate::abi::prefix::Context;

impl VerbsContext {
    /// `None` if the library is too old.
    ///
    /// # Safety
    ///
    /// The `context` must be open.
    pub unsafe fn of(context: *mut Context) -> Option<Self> {
        const NEEDED: usize = size_of::<VerbsContext>() + size_of::<WholeContext>();
        // SAFETY: each read is of what the one before has shown to be there. The library fills what a
        // driver lacks with functions that fail, so none is null.
        unsafe {
            let is_extended = (*context.cast::<WholeContext>()).abi_compat == usize::MAX;
            (usize::BITS == 64 && is_extended && context.cast::<usize>().sub(1).read() >= NEEDED)
                .then(|| context.cast::<Self>().sub(1).read())
        }
    }
}
