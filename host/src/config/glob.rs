//! Expands a glob. The `glob` crate's own walk cannot take a name that is not UTF-8.

use std::io;
use std::path::{Path, PathBuf};

use glob::{Pattern, PatternError};

/// The parts of a glob, between its slashes.
#[derive(Clone, Debug)]
pub(super) struct Glob(Vec<Pattern>);

impl Glob {
    pub fn new(text: &str) -> Result<Self, PatternError> {
        text.split('/').map(Pattern::new).collect::<Result<_, _>>().map(Self)
    }

    /// What it matches below `root`, in order of name.
    pub fn expand(&self, root: &Path) -> io::Result<Vec<PathBuf>> {
        let mut paths = vec![root.to_owned()];
        for (place, part) in self.0.iter().enumerate() {
            let mut next = Vec::new();
            for folder in paths.into_iter().filter(|path| as_folder(path).is_dir()) {
                match part.as_str() {
                    "**" => {
                        // At the end of a glob, it stands for at least one folder.
                        next.extend((place + 1 < self.0.len()).then(|| folder.clone()));
                        add_folders_below(&folder, &mut Vec::new(), &mut next)?;
                    }
                    name if Pattern::escape(name) == name => {
                        next.extend(
                            Some(folder.join(name)).filter(|it| it.symlink_metadata().is_ok()),
                        );
                    }
                    _ => next.extend(matches_in(&folder, part)?),
                }
            }
            paths = next;
        }
        paths.sort();
        Ok(paths)
    }
}

/// The empty path stands for the working directory.
fn as_folder(path: &Path) -> &Path {
    if path == "" { Path::new(".") } else { path }
}

/// As in a shell, only a dot matches the dot that hides a name.
fn matches_in(folder: &Path, pattern: &Pattern) -> io::Result<Vec<PathBuf>> {
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let names = || as_folder(folder).read_dir()?.map(|entry| Ok(entry?.file_name())).collect();
    let names: io::Result<Vec<_>> = names();
    let named = |cause| io::Error::other(format!("cannot read {}: {cause}", folder.display()));
    let names = names.map_err(named)?.into_iter();
    let matching = names.filter(|name| pattern.matches_with(&name.to_string_lossy(), options));
    Ok(matching.map(|name| folder.join(name)).collect())
}

/// Follows links, except back to one of the real folders `above`.
fn add_folders_below(
    folder: &Path,
    above: &mut Vec<PathBuf>,
    found: &mut Vec<PathBuf>,
) -> io::Result<()> {
    above.push(as_folder(folder).canonicalize()?);
    for path in matches_in(folder, &Pattern::new("*").expect("a valid pattern"))? {
        if path.is_dir() && !above.contains(&path.canonicalize()?) {
            add_folders_below(&path, above, found)?;
            found.push(path);
        }
    }
    above.pop();
    Ok(())
}
