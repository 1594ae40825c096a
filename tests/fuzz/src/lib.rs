//! Gives libFuzzer the targets that `host/tests/library/fuzzing` holds.

#[path = "../../../host/tests/library/fuzzing/targets/mod.rs"]
pub mod targets;

/// The body of a binary that fuzzes the target of the same name.
#[macro_export]
macro_rules! target {
    () => {
        static CASE: std::sync::LazyLock<hwtrace_tests::Case> =
            std::sync::LazyLock::new(hwtrace_tests::Case::new);

        libfuzzer_sys::fuzz_target!(|input: &[u8]| {
            $crate::targets::Target::named(env!("CARGO_BIN_NAME")).run(&CASE, input);
        });
    };
}
