//! Puts a page's data, style and script into one file.

use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hwtrace_capture::text::printable;
use serde_json::Value as Json;

use super::page::Page;
use super::picture::Picture;

const STYLE: &str = concat!(
    include_str!("style/page.css"),
    include_str!("style/table.css"),
    include_str!("style/flame.css"),
    include_str!("style/chart.css"),
);

/// Each comes after those that it imports.
const MODULES: [&str; 12] = [
    include_str!("script/dom.js"),
    include_str!("script/text.js"),
    include_str!("script/search.js"),
    include_str!("script/order.js"),
    include_str!("script/table.js"),
    include_str!("script/profile.js"),
    include_str!("script/callers.js"),
    include_str!("script/matches.js"),
    include_str!("script/flame.js"),
    include_str!("script/chart.js"),
    include_str!("script/health.js"),
    include_str!("script/main.js"),
];

pub fn write_html(page: Page, out: &mut dyn Write) -> io::Result<()> {
    let (data, script) = (data(page), script());
    let [style_hash, script_hash] = [STYLE, &script]
        .map(|text| BASE64_STANDARD.encode(hmac_sha256::Hash::hash(text.as_bytes())));
    write!(
        out,
        include_str!("file.html"),
        style = STYLE,
        style_hash = style_hash,
        script = script,
        script_hash = script_hash,
        data = data,
    )
}

/// An image that shows `picture`. Where its script may run, that puts the page in its place.
pub fn write_svg(page: Page, picture: &Picture, out: &mut dyn Write) -> io::Result<()> {
    write!(
        out,
        include_str!("file.svg"),
        width = picture.width,
        height = picture.height,
        picture = picture.elements,
        style = STYLE,
        script = script(),
        data = data(page),
    )
}

/// The modules as one script, since a page that makes no request cannot import any. They share one
/// block, in which a name that two of them declare is an error.
fn script() -> String {
    let lines = MODULES.iter().flat_map(|module| module.split_inclusive('\n'));
    let lines = lines.filter(|line| !line.starts_with("import "));
    let lines = lines.map(|line| line.strip_prefix("export ").unwrap_or(line));
    format!("\"use strict\";\n{{\n{}}}", String::from_iter(lines))
}

/// The page as JSON, with no character that HTML or XML would take for markup or refuse.
fn data(page: Page) -> String {
    let mut data = page.into_json();
    spell_out_controls(&mut data);
    let escape = |json: String, c: char| json.replace(c, &format!("\\u{:04x}", u32::from(c)));
    ['<', '>', '&', '\u{fffe}', '\u{ffff}'].into_iter().fold(data.to_string(), escape)
}

fn spell_out_controls(value: &mut Json) {
    match value {
        Json::String(text) => *text = printable(text).into_owned(),
        Json::Array(items) => items.iter_mut().for_each(spell_out_controls),
        Json::Object(fields) => fields.values_mut().for_each(spell_out_controls),
        _ => {}
    }
}
