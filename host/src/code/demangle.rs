//! Symbol names as perf shows them.

use std::borrow::Cow;

use cpp_demangle::DemangleOptions;

/// A Rust name without its hash, a C++ name without its parameters, or any other as it is.
pub(super) fn demangle(raw: &str) -> Cow<'_, str> {
    if !raw.starts_with("_Z") && !raw.starts_with("_R") {
        return raw.into();
    }
    rust(raw).or_else(|| cpp(raw)).map_or(raw.into(), Cow::Owned)
}

fn rust(raw: &str) -> Option<String> {
    rustc_demangle::try_demangle(raw).ok().map(|name| format!("{name:#}"))
}

fn cpp(raw: &str) -> Option<String> {
    let options = DemangleOptions::new().no_params().no_return_type();
    // The tail is a symbol version, such as `@@GLIBCXX_3.4`.
    let (symbol, _) = cpp_demangle::BorrowedSymbol::with_tail(raw.as_bytes()).ok()?;
    symbol.demangle_with_options(&options).ok()
}
