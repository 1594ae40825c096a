//! The views that can be reached from the selected row.

use hwtrace_api::text::UNKNOWN;
use hwtrace_api::{Contents, Value};

use super::request::{Function, Request, Subject, Zoom};
use super::view::{Pane, View};

/// What perf and hwtrace call the kernel's own code.
const KERNEL: &str = "[kernel.kallsyms]";

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Callers,
    Annotate,
    Fields,
    Calls,
    ZoomRow,
    ZoomThread,
    ZoomBinary,
    ZoomKernel,
    Threads,
    Inline,
    Info,
}

/// Where a step leads, or why it cannot be taken from here.
type Destination = Result<Offer, &'static str>;

#[derive(Clone)]
pub struct Offer {
    /// What a menu calls it.
    pub label: String,
    pub request: Request,
}

/// The current view, and the selected row in it.
pub struct Origin<'v> {
    /// The current view is the last.
    history: &'v [View],
    request: &'v Request,
    contents: &'v Contents,
    pane: &'v Pane,
    keys: Vec<(&'v str, Value)>,
}

impl<'v> Origin<'v> {
    pub fn new(history: &'v [View]) -> Option<Self> {
        let view @ View { request, contents, .. } = history.last()?;
        let pane = view.pane();
        Some(Self { history, request, contents, pane, keys: pane.selected_keys() })
    }

    pub fn take(&self, step: Step) -> Destination {
        match step {
            Step::Callers | Step::Calls if !self.contents.has_flow => {
                Err("Only an instruction trace has calls.")
            }
            Step::Callers => Ok(self.open(Subject::Callers(self.function()?))),
            Step::Calls => Ok(self.open(Subject::Calls(self.function()?))),
            Step::Annotate => Ok(self.open(Subject::Code(self.function()?))),
            Step::Fields => Ok(self.open(Subject::Type(self.data_type()?))),
            Step::ZoomRow => self.zoom_to_row(),
            Step::ZoomThread => {
                let is_thread =
                    |it: &Zoom| matches!(it, Zoom::Tid(_) | Zoom::Pid(_) | Zoom::Comm(_));
                let own = ["tid", "pid", "comm"].into_iter().find_map(|key| self.zoom_by(key));
                self.toggle(is_thread, own).ok_or("This row has no thread. T lists the threads.")
            }
            Step::ZoomBinary => self
                .toggle(|it| matches!(it, Zoom::Dso(_)), self.zoom_by("dso"))
                .ok_or("This row has no binary."),
            Step::ZoomKernel => {
                let kernel = Zoom::Dso(KERNEL.to_owned());
                Ok(self.toggle(|it| *it == kernel, Some(kernel.clone())).expect("it has a zoom"))
            }
            Step::Threads => Ok(self.open(Subject::Threads)),
            Step::Info => Ok(self.open(Subject::Info)),
            Step::Inline => {
                let inline = !self.request.inline;
                let label =
                    if inline { "Show inlined functions" } else { "Hide inlined functions" };
                Ok(Offer {
                    label: label.to_owned(),
                    request: Request { inline, ..self.request.clone() },
                })
            }
        }
    }

    /// The views of the whole capture that it has the trace for.
    pub fn overviews(&self) -> Vec<Offer> {
        let Contents { has_flow, has_accesses, tables } = self.contents;
        let of_flow = [Subject::Children, Subject::Table("calls".to_owned())];
        let subjects = [Subject::Report]
            .into_iter()
            .chain(of_flow.into_iter().filter(|_| *has_flow))
            .chain([Subject::Mem, Subject::C2c].into_iter().filter(|_| *has_accesses))
            .chain(tables.iter().cloned().map(Subject::Table))
            .chain([Subject::Threads, Subject::Info]);
        subjects.map(|subject| self.open(subject)).collect()
    }

    fn open(&self, subject: Subject) -> Offer {
        // A condition tests records or calls, and these subjects read the flow itself.
        let reads_flow = self.contents.has_flow
            && !matches!(
                subject,
                Subject::Table(_) | Subject::Calls(_) | Subject::Mem | Subject::C2c
            );
        let label = subject.to_string();
        let request =
            self.request.about(subject).without(|it| reads_flow && matches!(it, Zoom::Where(_)));
        Offer { label, request }
    }

    fn value(&self, key: &str) -> Option<&Value> {
        self.keys.iter().find_map(|(name, value)| (*name == key).then_some(value))
    }

    fn name(&self, key: &str) -> Option<String> {
        let Value::Text(name) = self.value(key)? else { return None };
        (**name != *UNKNOWN).then(|| name.to_string())
    }

    fn function(&self) -> Result<Function, &'static str> {
        self.value("symbol").ok_or("This row has no function.")?;
        let symbol = self.name("symbol").ok_or("This code has no name. l lists missing files.")?;
        let of_calls = || match &self.request.subject {
            Subject::Calls(function) if function.symbol == symbol => function.dso.clone(),
            _ => None,
        };
        Ok(Function { dso: self.name("dso").or_else(of_calls), symbol })
    }

    fn data_type(&self) -> Result<String, &'static str> {
        // Such names as `[stack]` stand for memory that has no type.
        let name = self.name("data_type").filter(|name| !name.starts_with('['));
        let has_fields = self.value("data_field") != Some(&Value::Absent);
        name.filter(|_| has_fields).ok_or("This row has no data_type with fields.")
    }

    /// The zoom to the row's value of `key`, if a filter other than `--where` takes that.
    fn zoom_by(&self, key: &str) -> Option<Zoom> {
        let id = || u32::try_from(self.value(key)?.as_u64()?).ok();
        match key {
            "comm" => self.name(key).map(Zoom::Comm),
            "pid" => id().map(Zoom::Pid),
            "tid" => id().map(Zoom::Tid),
            "cpu" => id().map(Zoom::Cpu),
            "dso" => self.name(key).map(Zoom::Dso),
            "symbol" => self.name(key).map(Zoom::Symbol),
            "call" => self.value(key)?.as_u64().map(Zoom::Call),
            _ => None,
        }
    }

    /// The latest overview, with the zooms of the current view. A zoom from a list of threads or
    /// calls is made to see what they ran.
    fn overview(&self) -> Request {
        let mut requests = self.history.iter().rev().map(|view| &view.request);
        let overview = requests.find(|it| it.subject.is_overview()).expect("the first view is one");
        Request {
            zooms: self.request.zooms.clone(),
            inline: self.request.inline,
            ..overview.clone()
        }
    }

    /// Zooms in to the row's `own` zoom, or out of all of its kind if that or none is offered and
    /// one is in force.
    fn toggle(&self, is_of_kind: impl Fn(&Zoom) -> bool, own: Option<Zoom>) -> Option<Offer> {
        let zooms = &self.request.zooms;
        let in_force = zooms.iter().rfind(|it| is_of_kind(it));
        let is_overview = self.request.subject.is_overview();
        if let Some(old) =
            in_force.filter(|_| is_overview || own.as_ref().is_none_or(|it| zooms.contains(it)))
        {
            let request = self.request.clone().without(&is_of_kind);
            return Some(Offer { label: format!("Zoom out of {old}"), request });
        }
        own.map(|own| Offer {
            label: format!("Zoom into {own}"),
            request: self.overview().zoomed(own),
        })
    }

    fn zoom_to_row(&self) -> Destination {
        if let Some(call) = self.zoom_by("call") {
            return Ok(Offer {
                label: format!("Zoom into {call}"),
                request: self.overview().zoomed(call),
            });
        }
        let Request { subject, .. } = self.request;
        if self.keys.is_empty() || !(subject.is_overview() || *subject == Subject::Threads) {
            return Err("There is no row here to zoom into.");
        }
        let mut request = self.overview();
        // Only the row's own table is sure to have its keys.
        if let Pane::Table(table) = self.pane
            && let Some(name) = &table.section.other_table
        {
            request = request.about(Subject::Table(name.clone()));
        }
        // Contention is among all the accesses to a line, and a line with no pid is of all processes.
        let is_kept = |(key, value): &&(&str, Value)| {
            *subject != Subject::C2c
                || ["cacheline", "pid"].contains(key) && *value != Value::Absent
        };
        let mut tests = Vec::from_iter(request.condition().map(|it| format!("({it})")));
        let known = tests.len();
        for (key, value) in self.keys.iter().filter(is_kept) {
            match self.zoom_by(key) {
                Some(zoom) => request = request.zoomed(zoom),
                None if self.contents.tables.is_empty()
                    && !matches!(subject, Subject::Table(_)) =>
                {
                    return Err("An instruction trace zooms to a thread, CPU, binary or function.");
                }
                None => tests.push(equality(key, value)?),
            }
        }
        if tests.len() > known {
            request = request.zoomed(Zoom::Where(tests.join(" && ")));
        }
        Ok(Offer { label: "Zoom into this row".to_owned(), request })
    }
}

/// The condition, in the language of `--where`, that a column has a value.
fn equality(key: &str, value: &Value) -> Result<String, &'static str> {
    match value {
        _ if key == "time" => Err("To zoom to an interval, start hwtrace with --time."),
        Value::Absent => Ok(format!("!present({key})")),
        Value::Text(text) if text.contains(['"', '\'']) => {
            Err("--where cannot test a name with quotes.")
        }
        Value::Text(text) => Ok(format!("{key} == \"{text}\"")),
        _ => Ok(format!("{key} == {value}")),
    }
}
