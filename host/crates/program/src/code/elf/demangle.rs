//! Symbol names as perf shows them.

use std::borrow::Cow;
use std::fmt;

use cpp_demangle::DemangleOptions;

/// A longer name stays mangled. With back-references, a few more bytes of input can double the
/// length.
const MAX_CPP_NAME: usize = 64 << 10;

/// A Rust name without its hash, a C++ name without its parameters, or any other as it is.
pub(crate) fn demangle(raw: &str) -> Cow<'_, str> {
    if !raw.starts_with("_Z") && !raw.starts_with("_R") {
        return raw.into();
    }
    rust(raw).or_else(|| cpp(raw)).map_or(raw.into(), Cow::Owned)
}

fn rust(raw: &str) -> Option<String> {
    rustc_demangle::try_demangle(raw).ok().map(|name| format!("{name:#}"))
}

/// cpp_demangle has its own notation for thunks and vtables. This changes it to GNU's, which perf
/// shows.
fn cpp(raw: &str) -> Option<String> {
    for (prefix, offsets, words) in [("_ZTh", 1, "non-virtual"), ("_ZTv", 2, "virtual")] {
        if let Some(rest) = raw.strip_prefix(prefix) {
            let target = cpp_name(&format!("_Z{}", rest.splitn(offsets + 1, '_').last()?))?;
            return Some(format!("{words} thunk to {target}"));
        }
    }
    let name = cpp_name(raw)?;
    let table =
        [("{vtable(", "vtable"), ("{vtt(", "VTT")].into_iter().find_map(|(prefix, word)| {
            Some(format!("{word} for {}", name.strip_prefix(prefix)?.strip_suffix(")}")?))
        });
    Some(table.unwrap_or(name))
}

fn cpp_name(raw: &str) -> Option<String> {
    let options = DemangleOptions::new().no_params().no_return_type();
    // The tail is a symbol version, such as `@@GLIBCXX_3.4`.
    let (symbol, _) = cpp_demangle::BorrowedSymbol::with_tail(raw.as_bytes()).ok()?;
    let mut name = BoundedString(String::new());
    symbol.structured_demangle(&mut name, &options).ok()?;
    // A method's reference qualifier goes with its parameters.
    Some(name.0.trim_end_matches(" &&").trim_end_matches(" &").into())
}

struct BoundedString(String);

impl fmt::Write for BoundedString {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() <= MAX_CPP_NAME { Ok(()) } else { Err(fmt::Error) }
    }
}
