//! Checks the links between pages, and to the project's other files.

use std::path::{Path, PathBuf};

use hwtrace_tests::workspace_root;
use pulldown_cmark::{Event, Tag, TagEnd};

use super::{pages, parse};

/// The file and the anchor of each link on `page` that stays inside the project.
fn links(page: &Path) -> Vec<(PathBuf, String)> {
    let page = workspace_root().join(page);
    let urls = parse(&page).into_iter().filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url),
        _ => None,
    });
    let links = urls.filter(|url| !url.contains("://")).map(|url| {
        let (file, anchor) = url.split_once('#').unwrap_or((&url, ""));
        let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
        (file, anchor.to_owned())
    });
    links.collect()
}

/// The anchor that GitHub gives each heading.
fn anchors(page: &Path) -> Vec<String> {
    let (mut anchors, mut heading) = (Vec::new(), String::new());
    for event in parse(page) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading += &text,
            Event::End(TagEnd::Heading(_)) => {
                heading.retain(|letter| letter.is_alphanumeric() || " -_".contains(letter));
                anchors.push(heading.to_lowercase().replace(' ', "-"));
            }
            _ => {}
        }
    }
    anchors
}

#[test]
fn each_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages() {
        for (file, anchor) in links(&page) {
            if !(file.exists() && (anchor.is_empty() || anchors(&file).contains(&anchor))) {
                broken.push(format!("{} links to {}#{anchor}", page.display(), file.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}

#[test]
fn the_readme_leads_to_every_page_of_the_manual() {
    let linked = Vec::from_iter(links("README.md".as_ref()).into_iter().map(|(file, _)| file));
    let mut unlisted = pages();
    unlisted.retain(|it| it.starts_with("docs") && !linked.contains(&workspace_root().join(it)));
    assert!(unlisted.is_empty(), "README.md does not link to {unlisted:?}");
}
