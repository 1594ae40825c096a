//! Tests that call the host as a library.

#[macro_use(test)]
extern crate hwtrace_tests;

mod api;
mod capture;
mod examples;
mod fuzzing;
mod layers;
mod machine;
mod stacks;

fn main() -> std::process::ExitCode {
    hwtrace_tests::run_tests(fuzzing::trials())
}
