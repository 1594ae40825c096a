//! Splits a script into its sections.

use anyhow::{Context, Result, bail};
use hwtrace_tests::Elf;
use hwtrace_tests::assembler::{Labels, assemble};
use hwtrace_tests::coresight::{PidField, Setup};

/// `[name arguments]`, and the lines under it without comments.
pub struct Section {
    pub name: String,
    pub arguments: String,
    pub lines: Vec<String>,
}

impl Section {
    /// The words of each statement. Statements end at a newline or `;`.
    pub fn statements(&self) -> impl Iterator<Item = Vec<&str>> {
        let statements = self.lines.iter().flat_map(|line| line.split(';'));
        statements.map(|it| Vec::from_iter(it.split_whitespace())).filter(|words| !words.is_empty())
    }
}

pub struct Script {
    pub setup: Setup,
    /// OpenCSD is known to get the case wrong.
    pub opencsd_differs: bool,
    /// By path.
    pub programs: Vec<(String, Elf)>,
    pub labels: Labels,
    pub capture: Section,
    pub expectations: Vec<Section>,
}

impl Script {
    pub fn parse(text: &str) -> Result<Self> {
        let mut sections = sections(text)?;
        let capture = sections.iter().position(|section| section.name == "capture");
        let capture = sections.remove(capture.context("there is no [capture]")?);
        let (mut programs, mut labels) = (Vec::new(), Labels::default());
        for section in sections.extract_if(.., |section| section.name == "program") {
            let (path, address) =
                section.arguments.split_once(' ').unwrap_or(("/prog", "0x400000"));
            let assembly = assemble(labels.resolve(address)?, &section.lines.join("\n"))?;
            labels.0.extend(assembly.labels.0);
            programs.push((path.into(), assembly.elf));
        }
        let mut options = Vec::from_iter(capture.arguments.split_whitespace());
        let opencsd_differs = options.pop_if(|option| *option == "opencsd_differs").is_some();
        let setup = setup(&options)?;
        Ok(Self { setup, opencsd_differs, programs, labels, capture, expectations: sections })
    }
}

fn sections(text: &str) -> Result<Vec<Section>> {
    let mut sections: Vec<Section> = Vec::new();
    for line in text.lines().map(|line| line.split('#').next().unwrap_or_default().trim()) {
        if let Some(title) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            let (name, arguments) = title.split_once(' ').unwrap_or((title, ""));
            sections.push(Section {
                name: name.into(),
                arguments: arguments.into(),
                lines: vec![],
            });
        } else if !line.is_empty() {
            sections.last_mut().context("text before the first section")?.lines.push(line.into());
        }
    }
    Ok(sections)
}

fn setup(options: &[&str]) -> Result<Setup> {
    let mut setup = if options.contains(&"etm4") { Setup::etm4() } else { Setup::ete() };
    for option in options {
        match option.split_once('=').unwrap_or((option, "")) {
            ("ete" | "etm4", "") => {}
            ("timestamps", "") => setup.timestamps = true,
            ("return_stack", "") => setup.return_stack = true,
            ("cycle_counts", "") => setup.cycle_counts = true,
            ("cycle_counts_commit", "") => setup.cycle_counts_commit = true,
            ("per_thread", "") => setup.per_thread = true,
            ("pipe", "") => setup.pipe = true,
            ("pid", "vmid") => setup.pid_field = PidField::Vmid,
            ("pid", "none") => setup.pid_field = PidField::None,
            ("speculation", depth) => setup.speculation_depth = depth.parse()?,
            ("info_version", version) => setup.info_version = version.parse()?,
            ("trace_id", id) => setup.shared_trace_id = Some(id.parse()?),
            ("cpus", list) => setup.cpus = cpu_list(list)?,
            _ => bail!("unknown option `{option}`"),
        }
    }
    Ok(setup)
}

/// Such as `2,5,8-11`.
fn cpu_list(list: &str) -> Result<Vec<u32>> {
    let mut cpus = Vec::new();
    for item in list.split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        cpus.extend(first.parse::<u32>()?..=last.parse()?);
    }
    Ok(cpus)
}
