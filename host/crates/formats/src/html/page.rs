//! Puts the data, the style and the script into one file.

use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hwtrace_capture::text::printable;
use serde_json::Value;

const STYLE: &str = include_str!("report.css");
const SCRIPT: &str = include_str!("report.js");

pub fn write(mut data: Value, out: &mut dyn Write) -> io::Result<()> {
    spell_out_controls(&mut data);
    // Nothing but `<` can end a script element, or start a comment in one.
    let data = data.to_string().replace('<', "\\u003c");
    let [style_hash, script_hash] = [STYLE, SCRIPT]
        .map(|text| BASE64_STANDARD.encode(hmac_sha256::Hash::hash(text.as_bytes())));
    write!(
        out,
        include_str!("report.html"),
        style = STYLE,
        style_hash = style_hash,
        script = SCRIPT,
        script_hash = script_hash,
        data = data,
    )
}

fn spell_out_controls(value: &mut Value) {
    match value {
        Value::String(text) => *text = printable(text).into_owned(),
        Value::Array(items) => items.iter_mut().for_each(spell_out_controls),
        Value::Object(fields) => fields.values_mut().for_each(spell_out_controls),
        _ => {}
    }
}
