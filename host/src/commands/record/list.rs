//! `hwtrace record --list`.

use std::io::Write;

use hwtrace_api::plugin_api::{PmuFacts, PmuFactsTarget, Str};
use hwtrace_api::text::printable;
use hwtrace_api::{Outcome, Result};

use super::sysfs::{Family, no_pmu};

/// Names and what they stand for, under a title.
#[derive(Default)]
struct Block(Vec<(String, String)>);

impl PmuFactsTarget<'_> for Block {
    fn fact(&mut self, name: Str<'_>, value: Str<'_>) {
        self.0
            .push((name.to_string(), if value == "" { "none".into() } else { value.to_string() }));
    }
}

impl Block {
    fn write(&self, title: &str, out: &mut impl Write) -> Result<()> {
        let width = self.0.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        writeln!(out, "{}", printable(title))?;
        for (name, value) in &self.0 {
            writeln!(out, "{}", printable(&format!("  {name:width$}  {value}")))?;
        }
        Ok(writeln!(out)?)
    }
}

pub fn print(families: &[Family<'_>]) -> Result<Outcome> {
    if !families.iter().any(Family::is_present) {
        return Err(no_pmu(families));
    }
    let out = &mut std::io::stdout().lock();
    for family @ Family { plugin, recorder, .. } in families.iter().filter(|it| it.is_present()) {
        for pmu in family.pmus() {
            let mut facts = Block::default();
            // One PMU that cannot be read should not hide the others.
            if let Err(reason) = recorder.describe(pmu, &mut PmuFacts::new(&mut facts)) {
                facts.0.push(("error".to_owned(), reason));
            }
            facts.write(&format!("PMU {}", pmu.name), out)?;
        }
        let mut choices = Block::default();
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
