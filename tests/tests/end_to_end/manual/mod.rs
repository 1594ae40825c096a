//! Keeps the manual true: its examples print what it shows, and its links lead somewhere.

mod examples;
mod links;

use std::fs;
use std::path::{Path, PathBuf};

pub use examples::trials;
use hwtrace_tests::workspace_root;
use pulldown_cmark::{Event, Options, Parser, TextMergeStream};

/// The project's Markdown files, by their paths from the workspace's root.
fn pages() -> Vec<PathBuf> {
    let (mut pages, mut paths) = (Vec::new(), vec![workspace_root().to_owned()]);
    while let Some(path) = paths.pop() {
        if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path.strip_prefix(workspace_root()).unwrap().to_owned());
        } else if path.is_dir() {
            let entries = fs::read_dir(path).unwrap().map(|entry| entry.unwrap());
            let is_source = |name: &str| !name.starts_with('.') && name != "target";
            let sources = entries.filter(|entry| is_source(&entry.file_name().to_string_lossy()));
            paths.extend(sources.map(|entry| entry.path()));
        }
    }
    pages
}

fn parse(page: &Path) -> Vec<Event<'static>> {
    let text = fs::read_to_string(workspace_root().join(page)).unwrap();
    let parser = Parser::new_ext(&text, Options::ENABLE_TABLES);
    TextMergeStream::new(parser).map(Event::into_static).collect()
}
