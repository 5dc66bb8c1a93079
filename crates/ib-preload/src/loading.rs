//! Following the loader, so that an object which is loaded with `RTLD_DEEPBIND` has the hooks too.
//!
//! Such an object looks in its own dependencies first, and so finds the C library's functions. A
//! hook on `dlopen` could mend that only after the constructors, and would make this object the
//! caller, whose `RUNPATH` is searched. But each object that is built for glibc starts its
//! initialisation by calling `__gmon_start__`, if there is one, and by then it is relocated.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::interpose::{self, at_load, is_hooked};
use crate::objects::{Object, global};
use crate::{checkers, child};

/// How many objects have been dealt with, or unloaded before that.
static LOADS: AtomicU64 = AtomicU64::new(0);

at_load!(catch_up());

#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    // An object that does not need the C library may be started before it, as valgrind's is. To ask
    // the loader for that library then would start it with no environment.
    if LOADS.load(Relaxed) != 0 || !child::own_environment().is_null() {
        catch_up();
    }
}

/// Deals with the objects that are new. The loader runs one constructor at a time.
fn catch_up() {
    let loads = Object::find(|_| true).map_or(0, |program| program.loads);
    let before = LOADS.swap(loads, Relaxed);
    if before == 0 {
        checkers::start();
        interpose::find_all(checkers::intercepts());
    }
    // The first objects are all bound in the ordinary way.
    if loads == before || (before == 0 && !checkers::order::is_on()) {
        return;
    }
    let objects = Object::all(|object| *object);
    let libraries = Vec::from_iter(objects.iter().filter(|it| it.is_c_library()));
    for object in objects.iter().rev().take((loads - before) as usize) {
        for import in object.imports().filter(|it| it.definition.is_none()) {
            let may_miss_hook = || {
                let holds = |it: &Object| it.holds(import.target());
                before != 0 && (holds(object) || libraries.iter().copied().any(holds))
            };
            let hook =
                || (is_hooked(import.name) && may_miss_hook()).then(|| global(import.name))?;
            if let Some(function) = checkers::order::replacement(object, import.name).or_else(hook)
            {
                // SAFETY: each stands in for the function of this name. The loader's lock keeps
                // the object loaded, and other threads from loading.
                unsafe { import.redirect(function) };
            }
        }
    }
}
