//! `hwtrace record --list`.

use std::io::Write;

use hwtrace_api::plugin_api::{PmuFacts, PmuFactsTarget, Str};
use hwtrace_api::text::printable;
use hwtrace_api::{Outcome, Result};

use super::sysfs::{PmuGroup, no_pmu};

/// Names and what they stand for, under a title.
#[derive(Default)]
struct Paragraph(Vec<(String, String)>);

impl PmuFactsTarget<'_> for Paragraph {
    fn fact(&mut self, name: Str<'_>, value: Str<'_>) {
        self.0
            .push((name.to_string(), if value == "" { "none".into() } else { value.to_string() }));
    }
}

impl Paragraph {
    fn write(&self, title: &str, out: &mut impl Write) -> Result<()> {
        let width = self.0.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        writeln!(out, "{}", printable(title))?;
        for (name, value) in &self.0 {
            writeln!(out, "{}", printable(&format!("  {name:width$}  {value}")))?;
        }
        Ok(writeln!(out)?)
    }
}

pub fn print(groups: &[PmuGroup<'_>]) -> Result<Outcome> {
    if !groups.iter().any(PmuGroup::is_present) {
        return Err(no_pmu(groups));
    }
    let out = &mut std::io::stdout().lock();
    for group @ PmuGroup { plugin, recorder, .. } in groups.iter().filter(|it| it.is_present()) {
        for pmu in group.pmus() {
            let mut facts = Paragraph::default();
            // One PMU that cannot be read should not hide the others.
            if let Err(reason) = recorder.describe(pmu, &mut PmuFacts::new(&mut facts)) {
                facts.0.push(("error".to_owned(), reason));
            }
            facts.write(&format!("PMU {}", pmu.name), out)?;
        }
        let mut choices = Paragraph::default();
        for preset in recorder.presets() {
            choices.0.push((format!("--preset {}", preset.name), preset.help.to_string()));
        }
        for option in recorder.options() {
            choices.0.push((format!("--set {}=", option.name), option.help.to_string()));
        }
        choices.write(&format!("Presets and options of {}", plugin.name), out)?;
    }
    Ok(Outcome::default())
}
