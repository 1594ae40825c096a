//! `hwtrace profile`: what ran, in the formats that other tools read.

mod choice;
mod compilers;
mod counted;
mod pprof;
mod stacks;

use crate::cli::{Action, Command};

inventory::submit!(Command {
    name: "profile",
    rank: 50,
    about: "Write a profile for a compiler, a coverage tool or a viewer",
    examples: "hwtrace profile --format llvm --binary server -o server.llvm\n\
               hwtrace profile --format bolt -o profiles/ monday.data fleet/*.counts\n\
               hwtrace profile --format lcov -o coverage.info\n\
               hwtrace profile --format flamegraph -o flame.svg",
    flags: |command| command,
    action: Action::Decode { default_format: None },
});
