//! Imports run one way between the files of each crate. Cargo sees to that only between crates.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use hwtrace_tests::workspace_root;

/// The names from a crate's root down to a module or an item.
type ItemPath = Vec<String>;

/// What one file imports from its own crate, and what it only passes on.
#[derive(Default)]
struct Module {
    imports: Vec<ItemPath>,
    reexports: Vec<ItemPath>,
}

struct Crate(BTreeMap<ItemPath, Module>);

impl Crate {
    fn read(source: &Path) -> Self {
        let files = glob::glob(&format!("{}/**/*.rs", source.display())).unwrap().flatten();
        let module = |file: std::path::PathBuf| {
            let relative = file.strip_prefix(source).unwrap().with_extension("");
            let names = relative.iter().map(|name| name.to_string_lossy().into_owned());
            let path = names.filter(|name| !["lib", "mod"].contains(&name.as_str())).collect();
            (path, std::fs::read_to_string(file).unwrap())
        };
        Self::parse(files.map(module))
    }

    fn parse(files: impl Iterator<Item = (ItemPath, String)>) -> Self {
        let module = |(path, text): (ItemPath, String)| {
            let mut module = Module::default();
            // rustfmt starts each top-level `use` at the start of a line.
            for (start, _) in text.match_indices('\n') {
                let Some((keyword, rest)) = text[start + 1..].split_once("use ") else { break };
                let list = match keyword {
                    "" => &mut module.imports,
                    "pub " | "pub(crate) " | "pub(super) " => &mut module.reexports,
                    _ => continue,
                };
                list.extend(items(rest.split_once(';').unwrap().0, &path));
            }
            (path, module)
        };
        Self(files.map(module).collect())
    }

    /// The module that defines `item`. For an item of another crate, that is the importing module.
    fn home<'c>(&'c self, item: &[String]) -> &'c ItemPath {
        let found = (0..=item.len()).rev().find_map(|len| self.0.get_key_value(&item[..len]));
        let (path, module) = found.expect("every crate has a root");
        let is_source =
            |source: &&ItemPath| source.last() == item.get(path.len()) && *source != item;
        match module.reexports.iter().find(is_source) {
            Some(source) if source.len() > path.len() + 1 => self.home(source),
            _ => path,
        }
    }

    /// The modules that import themselves by way of others.
    fn in_cycles(&self) -> Vec<String> {
        let imported = |module: &ItemPath| {
            let homes = self.0[module].imports.iter().map(|item| self.home(item));
            Vec::from_iter(homes.filter(|home| *home != module))
        };
        let reaches_itself = |start: &&ItemPath| {
            let (mut seen, mut next) = (BTreeSet::new(), imported(start));
            while let Some(module) = next.pop() {
                next.extend(seen.insert(module).then(|| imported(module)).into_iter().flatten());
            }
            seen.contains(start)
        };
        self.0.keys().filter(reaches_itself).map(|path| path.join("::")).collect()
    }
}

/// The items of `tree`, such as `super::a::{B, C}`, as the module at `from` means them.
fn items(tree: &str, from: &ItemPath) -> Vec<ItemPath> {
    let (prefix, names) = tree.split_once('{').unwrap_or(("", tree));
    let item = |name: &str| {
        let mut path = from.clone();
        for step in prefix.split("::").chain(name.split("::")) {
            match step.split_whitespace().next() {
                Some("crate") => path.clear(),
                Some("super") => _ = path.pop(),
                Some("self") | None => {}
                Some(name) => path.push(name.to_owned()),
            }
        }
        path
    };
    names.split([',', '}']).filter(|name| !name.trim().is_empty()).map(item).collect()
}

#[test]
fn no_files_of_a_crate_import_each_other() {
    let mut cycles = BTreeMap::new();
    for pattern in ["host/src", "host/crates/*/src", "plugins/*/src"] {
        let sources = glob::glob(&workspace_root().join(pattern).to_string_lossy()).unwrap();
        cycles.extend(sources.flatten().map(|it| (it.clone(), Crate::read(&it).in_cycles())));
    }
    assert!(cycles.len() >= 10, "some crates were not found");
    cycles.retain(|_, modules| !modules.is_empty());
    assert_eq!(cycles, BTreeMap::new());
}

#[test]
fn a_cycle_through_a_reexport_is_found() {
    let files = [("", "pub use a::A;"), ("a", "use super::b::B;"), ("b", "use crate::A;")];
    let files = files.into_iter().chain([("c", "use crate::A;\nuse std::fs;")]);
    let module = |(name, text): (&str, &str)| {
        (Vec::from_iter((!name.is_empty()).then(|| name.to_owned())), format!("\n{text}"))
    };
    assert_eq!(Crate::parse(files.map(module)).in_cycles(), ["a", "b"]);
}
