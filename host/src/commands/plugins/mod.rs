//! `hwtrace plugins`: what is loaded, and from where.

mod check;
mod digest;

use std::io::Write;

use clap::{ArgMatches, Args};
use hwtrace_plugin_api::API_VERSION;

use crate::Result;
use crate::cli::{Action, Command, Globals, parsed};
use crate::job::Outcome;
use crate::plugin::Plugin;
use crate::text::printable;

inventory::submit!(Command {
    name: "plugins",
    rank: 90,
    about: "List the plugins in use: version, matchers and origin",
    examples: "hwtrace --plugin-dir ./plugins plugins\n\
               hwtrace plugins check libacme_dma.so -i dma.data",
    flags: |command| command.subcommand(check_command()),
    action: Action::Run(run),
});

fn check_command() -> clap::Command {
    check::Settings::augment_args(clap::Command::new("check"))
        .about("Test a plugin library: versions, layout, schema, and empty, cut and damaged input")
        .after_help("Examples:\n  hwtrace plugins check libacme_dma.so -i dma.data")
}

fn run(globals: &Globals, matches: &ArgMatches) -> Result<Outcome> {
    match matches.subcommand() {
        Some((_, matches)) => check::run(parsed(matches)?),
        None => list(globals),
    }
}

fn list(globals: &Globals) -> Result<Outcome> {
    let registry = globals.registry()?;
    let mut out = std::io::stdout().lock();
    writeln!(out, "plugin API {API_VERSION}")?;
    for plugin in registry.plugins() {
        writeln!(out)?;
        describe(plugin).iter().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
    }
    Ok(Outcome::default())
}

fn describe(plugin: &Plugin) -> Vec<String> {
    let info_types: Vec<_> =
        plugin.decoder.matcher().info_types.iter().map(u32::to_string).collect();
    let mut lines = vec![
        format!("{} {} ({})", plugin.name, plugin.version, plugin.origin),
        format!("  PMUs        {}", plugin.patterns().collect::<Vec<_>>().join(", ")),
        format!("  info types  {}", info_types.join(", ")),
    ];
    lines.extend(plugin.importer.map(|importer| format!("  imports     {}", importer.format())));
    lines.extend(plugin.recorder.map(|recorder| {
        let presets: Vec<_> = recorder.presets().iter().map(|preset| preset.name.text()).collect();
        format!("  presets     {}", presets.join(", "))
    }));
    let options = plugin.decoder.options().iter();
    lines.extend(options.map(|option| format!("  option      {}: {}", option.name, option.help)));
    lines
}
