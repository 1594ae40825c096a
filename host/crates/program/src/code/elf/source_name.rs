//! A function's name in its source, without what a compiler or linker added to it.

use hwtrace_capture::text::UNKNOWN;

/// What the name of a function with no symbol has before its link address.
pub(crate) const UNNAMED: &str = "fn_0x";

/// The address in such a name.
pub(crate) fn unnamed_address(name: &str) -> Option<u64> {
    u64::from_str_radix(name.strip_prefix(UNNAMED)?, 16).ok()
}

/// The words that GCC and LLVM add to the name of a copy or a part of a function, each after a dot
/// and most before another dot and a number.
const CLONE_WORDS: [&str; 11] = [
    "__uniq",
    "argprom",
    "cfi",
    "cold",
    "constprop",
    "isra",
    "llvm",
    "localalias",
    "lto_priv",
    "part",
    "specialized",
];

/// `name` without a symbol version, such as `@@GLIBC_2.17`.
pub fn without_version(name: &str) -> &str {
    match name.split_once('@') {
        Some((bare, version)) if !bare.is_empty() && !version.ends_with("plt") => bare,
        _ => name,
    }
}

/// `name` without a symbol version or a compiler's suffixes, which differ from build to build. So
/// does the address that names a function with no symbol, and all of those are `[unknown]`.
pub fn source_name(name: &str) -> &str {
    if unnamed_address(name).is_some() {
        return UNKNOWN;
    }
    let mut name = without_version(name);
    name = name.split_once(" [clone .").map_or(name, |(bare, _)| bare);
    while let Some((rest, last)) = name.rsplit_once('.').filter(|(rest, _)| !rest.is_empty()) {
        let is_number = !last.is_empty() && last.bytes().all(|byte| byte.is_ascii_digit());
        name = match rest.rsplit_once('.') {
            Some((bare, word)) if is_number && CLONE_WORDS.contains(&word) => bare,
            // LLVM numbers the static functions that share a name. Go's closures have more dots.
            None if is_number => rest,
            _ if ["cfi", "cold", "localalias"].contains(&last) => rest,
            _ => break,
        };
    }
    name
}

#[cfg(test)]
mod tests {
    use super::source_name;

    #[test]
    fn suffixes_and_versions_go_and_other_dots_stay() {
        let clones = [
            "f.constprop.0",
            "f.isra.0.cold",
            "f.part.1.constprop.2",
            "f.lto_priv.0",
            "f.llvm.123",
            "f.__uniq.99.llvm.7",
            "f.cold.1",
            "f.42",
            "f@@GLIBC_2.17",
            "f@V1",
            "f [clone .constprop.0] [clone .cold]",
        ];
        clones.into_iter().for_each(|name| assert_eq!(source_name(name), "f", "{name}"));
        for name in ["f@plt", "main.part", "main.main.func1.2", "main._omp_fn.0", ".cold", "f."] {
            assert_eq!(source_name(name), name);
        }
    }
}
