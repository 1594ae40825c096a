//! `hwtrace plugins`: what is loaded, and from where.

use std::io::Write;

use clap::ArgMatches;
use hwtrace_plugin_api::API_VERSION;

use crate::Result;
use crate::cli::{Action, Command, Globals};
use crate::job::Outcome;
use crate::plugin::Plugin;
use crate::text::printable;

inventory::submit!(Command {
    name: "plugins",
    rank: 90,
    about: "List the plugins in use: version, matchers and origin",
    examples: "hwtrace --plugin-dir ./plugins plugins",
    flags: |command| command,
    action: Action::Run(list),
});

fn list(globals: &Globals, _: &ArgMatches) -> Result<Outcome> {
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
    let options = plugin.decoder.options().iter();
    lines.extend(options.map(|option| format!("  option      {}: {}", option.name, option.help)));
    lines
}
