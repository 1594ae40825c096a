//! `hwtrace plugins`, with no subcommand: what each plugin in use can do.

use std::io::{self, Write};

use hwtrace_api::plugin_api::API_VERSION;
use hwtrace_api::text::printable;
use hwtrace_api::{Outcome, Plugin, Result};

use crate::globals::Globals;

pub fn run(globals: &Globals) -> Result<Outcome> {
    let host = globals.host()?;
    let mut out = io::stdout().lock();
    writeln!(out, "plugin API {API_VERSION}")?;
    for plugin in host.registry().plugins() {
        writeln!(out)?;
        describe(plugin).iter().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
    }
    Ok(Outcome::default())
}

fn describe(plugin: &Plugin) -> Vec<String> {
    let info_types = Vec::from_iter(plugin.matcher().info_types.iter().map(u32::to_string));
    let mut lines = vec![format!("{} {} ({})", plugin.name, plugin.version, plugin.origin)];
    if plugin.decoder.is_some() {
        lines.push(format!("  PMUs        {}", plugin.patterns().collect::<Vec<_>>().join(", ")));
        lines.push(format!("  info types  {}", info_types.join(", ")));
    }
    let formats = plugin.formats.iter();
    lines
        .extend(formats.map(|it| format!("  format      {}: {}", it.name, it.table.format().help)));
    lines.extend(
        plugin.importers.iter().map(|importer| format!("  imports     {}", importer.format())),
    );
    lines.extend(plugin.recorder.map(|recorder| {
        let presets: Vec<_> = recorder.presets().iter().map(|preset| preset.name.text()).collect();
        format!("  presets     {}", presets.join(", "))
    }));
    let options = plugin.options.iter();
    lines.extend(options.map(|option| format!("  option      {}: {}", option.name, option.help)));
    lines
}
