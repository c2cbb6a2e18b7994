//! Checks that no modules import each other in a cycle, and that the stages import only downwards.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use syn::{Item, UseTree};

/// As the top of `tracer-user/src/lib.rs` lists them.
const STAGES: [&[&str]; 9] = [
    &["commands"],
    &["serve", "bench"],
    &["views"],
    &["export"],
    &["capture"],
    &["analysis"],
    &["methods"],
    &["recording"],
    &["os"],
];

/// A path from the crate's root.
type Name = Vec<String>;

/// What each module imports, tests apart.
#[derive(Default)]
struct Imports(BTreeMap<Name, Vec<Name>>);

pub fn check(workspace: &Path) -> Result<()> {
    for root in
        ["tracer-user/src/lib.rs", "tracer-ebpf/src/lib.rs", "tracer-ebpf/src/programs/main.rs"]
    {
        let mut imports = Imports::default();
        imports.read(&workspace.join(root), Name::new())?;
        imports.check().with_context(|| root.to_owned())?;
    }
    Ok(())
}

fn leaves(tree: &UseTree, mut path: Name) -> Vec<Name> {
    let (name, rest) = match tree {
        UseTree::Group(group) => {
            return group.items.iter().flat_map(|item| leaves(item, path.clone())).collect();
        }
        UseTree::Glob(_) => return vec![path],
        UseTree::Path(step) => (step.ident.to_string(), Some(&*step.tree)),
        UseTree::Name(leaf) => (leaf.ident.to_string(), None),
        UseTree::Rename(leaf) => (leaf.ident.to_string(), None),
    };
    match &*name {
        "crate" => path.clear(),
        "super" => drop(path.pop()),
        "self" => {}
        _ => path.push(name),
    }
    rest.map_or(vec![path.clone()], |rest| leaves(rest, path))
}

impl Imports {
    fn read(&mut self, file: &Path, module: Name) -> Result<()> {
        let mut used = Vec::new();
        for item in syn::parse_file(&fs::read_to_string(file)?)?.items {
            match item {
                Item::Use(item) => used.extend(leaves(&item.tree, module.clone())),
                Item::Mod(item)
                    if item.content.is_none()
                        && !item.attrs.iter().any(|it| it.path().is_ident("cfg")) =>
                {
                    let (name, inner) =
                        (item.ident.to_string(), [&module[..], &[item.ident.to_string()]].concat());
                    let alone = file.with_file_name(format!("{name}.rs"));
                    self.read(
                        &if alone.exists() {
                            alone
                        } else {
                            file.with_file_name(name).join("mod.rs")
                        },
                        inner,
                    )?;
                }
                _ => {}
            }
        }
        self.0.insert(module, used);
        Ok(())
    }

    /// The module that defines what `name` names, which its parent may only pass on.
    fn home<'a>(&'a self, name: &'a [String]) -> &'a [String] {
        let depth =
            (0..=name.len()).rfind(|&depth| self.0.contains_key(&name[..depth])).unwrap_or(0);
        let is_origin = |used: &&Name| {
            used.len() > depth + 1
                && self.0.contains_key(&used[..=depth])
                && used.starts_with(&name[..depth])
                && used.last() == name.get(depth)
        };
        self.0[&name[..depth]]
            .iter()
            .find(is_origin)
            .map_or(&name[..depth], |origin| self.home(origin))
    }

    fn check(&self) -> Result<()> {
        // Each import is an edge between the two sibling modules that hold its ends.
        let mut edges = BTreeSet::new();
        for (from, used) in &self.0 {
            for to in used.iter().map(|name| self.home(name)) {
                if let Some(fork) = from.iter().zip(to).position(|(a, b)| a != b) {
                    edges.insert((from[..=fork].join("::"), to[..=fork].join("::")));
                }
            }
        }
        let stage = |name: &str| STAGES.iter().position(|names| names.contains(&name));
        for (from, to) in &edges {
            ensure!(
                stage(from).zip(stage(to)).is_none_or(|(from, to)| from < to),
                "{from} must not use {to}"
            );
        }
        // What is left when the ends are peeled off is cycles.
        loop {
            let (starts, ends): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
            let before = edges.len();
            edges.retain(|(from, to)| starts.contains(to) && ends.contains(from));
            ensure!(
                edges.is_empty() || edges.len() < before,
                "these imports form a cycle: {edges:?}"
            );
            if edges.is_empty() {
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(modules: &[(&str, &str)]) -> Result<()> {
        let name = |text: &str| text.split_terminator("::").map(String::from).collect();
        let modules = modules.iter().chain(&[("", "")]);
        Imports(modules.map(|(module, used)| (name(module), vec![name(used)])).collect()).check()
    }

    #[test]
    fn a_cycle_through_a_parents_export_and_an_upward_import_are_found() {
        assert!(check(&[("a", "a::b::B"), ("a::b", ""), ("a::c", "a::B")]).is_ok());
        assert!(check(&[("a", "a::b::B"), ("a::b", "a::c::C"), ("a::c", "a::B")]).is_err());
        assert!(check(&[("os", "views::Page"), ("views", "")]).is_err());
    }
}
