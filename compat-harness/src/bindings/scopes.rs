//! Resolving a crate's modules and `use` declarations, to find a public path to each item.

use std::collections::{BTreeMap, HashSet, VecDeque};

use syn::{ForeignItem, Ident, Item, UseTree, Visibility};

/// What a name stands for.
#[derive(Clone, Copy)]
pub(super) enum Definition<'a> {
    /// The module with this index.
    Module(usize),
    /// An item of the module with this index.
    Item(usize, &'a Item),
    /// An item of an `extern` block, with that block's ABI.
    Foreign(&'a ForeignItem, &'a syn::Abi),
}

/// A name, and whether it is that of a value and not of a type or a module.
type Name = (String, bool);

#[derive(Clone, Copy)]
struct Binding<'a> {
    definition: Definition<'a>,
    is_public: bool,
    /// Whether a `*` brought it, so that any other use of the name comes first.
    is_glob: bool,
}

struct Import {
    module: usize,
    path: Vec<String>,
    /// The name that it makes, or none for a `*`.
    name: Option<String>,
    is_public: bool,
}

/// The crate's modules, with the root at 0.
#[derive(Default)]
pub(super) struct Scopes<'a> {
    parents: Vec<usize>,
    names: Vec<BTreeMap<Name, Binding<'a>>>,
    /// The `impl` blocks of no trait, each with its module.
    pub impls: Vec<(usize, &'a syn::ItemImpl)>,
    /// The paths of the public imports from other crates.
    pub foreign: Vec<String>,
}

impl<'a> Scopes<'a> {
    pub(super) fn new(items: &'a [Item]) -> Self {
        let (mut scopes, mut imports) = (Self::default(), Vec::new());
        scopes.add_module(0, items, &mut imports);
        while imports.iter().fold(false, |changed, it| scopes.import(it) | changed) {}
        for Import { module, path, name, .. } in imports.iter().filter(|it| it.is_public) {
            if path.len() + usize::from(name.is_none()) > 1
                && scopes.resolve(*module, &path[..1]).is_none()
            {
                scopes.foreign.push(path.join("::") + if name.is_none() { "::*" } else { "" });
            }
        }
        scopes
    }

    /// Each public name once, by its shortest path.
    pub(super) fn exports(&self) -> Vec<(Vec<String>, Definition<'a>)> {
        let (mut exports, mut modules, mut seen) = (Vec::new(), HashSet::from([0]), HashSet::new());
        let mut pending = VecDeque::from([(0, Vec::new())]);
        while let Some((module, path)) = pending.pop_front() {
            for ((name, _), binding) in self.names[module].iter().filter(|it| it.1.is_public) {
                let path = [&path[..], std::slice::from_ref(name)].concat();
                let address = match binding.definition {
                    Definition::Module(index) => {
                        pending.extend(modules.insert(index).then_some((index, path)));
                        continue;
                    }
                    Definition::Item(_, item) => std::ptr::from_ref(item).addr(),
                    Definition::Foreign(item, _) => std::ptr::from_ref(item).addr(),
                };
                exports.extend(seen.insert((address, name)).then_some((path, binding.definition)));
            }
        }
        exports
    }

    /// The type or the module at `path`, seen from `module`. Those of other crates are unknown.
    pub(super) fn resolve(&self, module: usize, path: &[String]) -> Option<Definition<'a>> {
        path.iter().enumerate().try_fold(Definition::Module(module), |outer, (index, name)| {
            let Definition::Module(module) = outer else { return None };
            let get = |module: usize| self.names[module].get(&(name.clone(), false));
            match name.as_str() {
                "crate" => Some(Definition::Module(0)),
                "self" => Some(outer),
                "super" => Some(Definition::Module(self.parents[module])),
                // In the edition of 2015, a path starts at the root.
                _ => get(module).or(get(0).filter(|_| index == 0)).map(|it| it.definition),
            }
        })
    }

    fn add_module(&mut self, parent: usize, items: &'a [Item], imports: &mut Vec<Import>) -> usize {
        let module = self.parents.len();
        self.parents.push(parent);
        self.names.push(BTreeMap::new());
        for item in items {
            let own = Definition::Item(module, item);
            match item {
                Item::Mod(it) => {
                    let items = it.content.as_ref().map_or(&[][..], |it| &it.1);
                    let inner = Definition::Module(self.add_module(module, items, imports));
                    self.define(module, &it.ident, false, &it.vis, inner);
                }
                Item::Struct(it) => self.define(module, &it.ident, false, &it.vis, own),
                Item::Union(it) => self.define(module, &it.ident, false, &it.vis, own),
                Item::Enum(it) => self.define(module, &it.ident, false, &it.vis, own),
                Item::Type(it) => self.define(module, &it.ident, false, &it.vis, own),
                Item::Const(it) => self.define(module, &it.ident, true, &it.vis, own),
                Item::Static(it) => self.define(module, &it.ident, true, &it.vis, own),
                Item::Fn(it) => self.define(module, &it.sig.ident, true, &it.vis, own),
                Item::ForeignMod(block) => {
                    for item in &block.items {
                        let own = Definition::Foreign(item, &block.abi);
                        match item {
                            ForeignItem::Fn(it) => {
                                self.define(module, &it.sig.ident, true, &it.vis, own)
                            }
                            ForeignItem::Static(it) => {
                                self.define(module, &it.ident, true, &it.vis, own)
                            }
                            _ => {}
                        }
                    }
                }
                Item::Impl(it) if it.trait_.is_none() => self.impls.push((module, it)),
                Item::Use(it) => flatten(&it.tree, &[], &mut |path, name| {
                    imports.push(Import { module, path, name, is_public: is_public(&it.vis) });
                }),
                _ => {}
            }
        }
        module
    }

    fn define(
        &mut self,
        module: usize,
        name: &Ident,
        is_value: bool,
        vis: &Visibility,
        it: Definition<'a>,
    ) {
        let binding = Binding { definition: it, is_public: is_public(vis), is_glob: false };
        self.names[module].insert((name.to_string(), is_value), binding);
    }

    /// Adds the names that `import` brings so far. Returns whether any is new.
    fn import(&mut self, Import { module, path, name, is_public }: &Import) -> bool {
        let names_of = |path| match self.resolve(*module, path) {
            Some(Definition::Module(source)) => Some(&self.names[source]),
            _ => None,
        };
        let found: Vec<_> = match (name, path.split_last()) {
            (Some(name), Some((last, outer))) => {
                let value = names_of(outer).and_then(|it| it.get(&(last.clone(), true)));
                let both =
                    [(false, self.resolve(*module, path)), (true, value.map(|it| it.definition))];
                let named = |(is_value, definition): (bool, Option<_>)| {
                    let binding =
                        Binding { definition: definition?, is_public: *is_public, is_glob: false };
                    Some(((name.clone(), is_value), binding))
                };
                both.into_iter().filter_map(named).collect()
            }
            _ => {
                let all = names_of(path).into_iter().flatten();
                let public = |it: &Binding<'_>| *is_public && it.is_public;
                all.map(|(name, it)| {
                    (name.clone(), Binding { is_public: public(it), is_glob: true, ..*it })
                })
                .collect()
            }
        };
        let mut changed = false;
        for (name, new) in found {
            let rank = |it: &Binding<'_>| (!it.is_glob, it.is_public);
            if self.names[*module].get(&name).is_none_or(|old| rank(old) < rank(&new)) {
                self.names[*module].insert(name, new);
                changed = true;
            }
        }
        changed
    }
}

/// Calls `add` with the path and the new name of each leaf of `tree`.
fn flatten(tree: &UseTree, outer: &[String], add: &mut dyn FnMut(Vec<String>, Option<String>)) {
    let with = |name: &Ident| match name == "self" && !outer.is_empty() {
        true => outer.to_vec(),
        false => [outer, &[name.to_string()]].concat(),
    };
    match tree {
        UseTree::Path(it) => flatten(&it.tree, &with(&it.ident), add),
        UseTree::Name(it) => add(with(&it.ident), with(&it.ident).pop()),
        UseTree::Rename(it) => add(with(&it.ident), Some(it.rename.to_string())),
        UseTree::Glob(_) => add(outer.into(), None),
        UseTree::Group(it) => it.items.iter().for_each(|tree| flatten(tree, outer, add)),
    }
}

pub(super) fn is_public(visibility: &Visibility) -> bool {
    matches!(visibility, Visibility::Public(_))
}
