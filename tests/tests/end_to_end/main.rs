//! Tests that run the `hwtrace` program as its users do. They are one program, so that they link
//! once and keep every core busy.

#[macro_use(test)]
extern crate hwtrace_tests;

mod captures;
mod cli;
mod commands;
mod coresight;
mod finding;
mod manual;
mod packages;
mod plugins;
mod ptt;
mod spe;
mod synthesiser;

fn main() -> std::process::ExitCode {
    hwtrace_tests::run_tests(coresight::scripts::trials().chain(manual::trials()))
}
mod terminal;
