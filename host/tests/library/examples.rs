//! Every command's `--help` has examples, which the real command line accepts.

use hwtrace::cli::definition;

fn check(command: &clap::Command) {
    let name = command.get_name();
    let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let examples = help.lines().filter(|line| line.trim_start().starts_with("hwtrace "));
    let mut shows_itself = false;
    for example in examples {
        let words = shlex::split(example).unwrap_or_else(|| panic!("bad quotes: {example}"));
        let own: Vec<_> = words.iter().take_while(|word| !["|", ">"].contains(&&***word)).collect();
        shows_itself |= own.iter().any(|word| *word == name);
        if let Err(error) = definition().try_get_matches_from(own) {
            panic!("{example}\n{error}");
        }
    }
    assert!(shows_itself, "`{name} --help` has no example of {name}");
    command.get_subcommands().for_each(check);
}

#[test]
fn every_command_has_examples_that_parse() {
    definition().debug_assert();
    check(&definition());
}
