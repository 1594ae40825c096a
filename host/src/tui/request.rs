//! What a view shows, and of which part of the trace.

use std::fmt;

use hwtrace_api::ReportOptions;

#[derive(Clone, PartialEq)]
pub struct Request {
    pub subject: Subject,
    /// The `--sort` of the command that the subject stands for.
    pub sort: Vec<String>,
    /// In the order that they were made. There is at most one of each kind.
    pub zooms: Vec<Zoom>,
    pub inline: bool,
}

#[derive(Clone, PartialEq)]
pub enum Subject {
    Report,
    /// `report --children`.
    Children,
    /// `report --table`.
    Table(String),
    Threads,
    Mem,
    C2c,
    Info,
    /// Its callers and its callees.
    Callers(Function),
    Calls(Function),
    Code(Function),
    Type(String),
}

#[derive(Clone, PartialEq)]
pub struct Function {
    /// `None` for a row that does not say, which stands for that name in all binaries.
    pub dso: Option<String>,
    pub symbol: String,
}

/// A filter that the user added while browsing.
#[derive(Clone, PartialEq)]
pub enum Zoom {
    Comm(String),
    Pid(u32),
    Tid(u32),
    Cpu(u32),
    Dso(String),
    Symbol(String),
    Call(u64),
    Where(String),
}

impl Request {
    /// The report that the command line asks for.
    pub fn first(options: &ReportOptions, inline: bool) -> Self {
        let subject = match &options.table {
            Some(table) => Subject::Table(table.clone()),
            None if options.children => Subject::Children,
            None => Subject::Report,
        };
        Self { subject, sort: options.sort.clone(), zooms: Vec::new(), inline }
    }

    /// Another subject, in the same part of the trace as far as that applies to it.
    pub fn about(&self, subject: Subject) -> Self {
        let mut zooms = self.zooms.clone();
        zooms.retain(|zoom| match (&subject, zoom) {
            (Subject::Info, _) => false,
            (subject, Zoom::Dso(_) | Zoom::Symbol(_)) => subject.function().is_none(),
            _ => true,
        });
        Self { subject, sort: Vec::new(), zooms, inline: self.inline }
    }

    /// Adds `zoom`, in place of any other of its kind.
    pub fn zoomed(mut self, zoom: Zoom) -> Self {
        self.zooms.retain(|it| std::mem::discriminant(it) != std::mem::discriminant(&zoom));
        self.zooms.push(zoom);
        self
    }

    pub fn without(mut self, is_dropped: impl Fn(&Zoom) -> bool) -> Self {
        self.zooms.retain(|zoom| !is_dropped(zoom));
        self
    }

    pub fn condition(&self) -> Option<&str> {
        self.zooms
            .iter()
            .find_map(|it| if let Zoom::Where(text) = it { Some(&**text) } else { None })
    }
}

impl Subject {
    pub fn function(&self) -> Option<&Function> {
        match self {
            Self::Callers(function) | Self::Calls(function) | Self::Code(function) => {
                Some(function)
            }
            _ => None,
        }
    }

    /// Whether it is of all that ran, so that it is still worth seeing after a zoom.
    pub fn is_overview(&self) -> bool {
        matches!(self, Self::Report | Self::Children | Self::Table(_) | Self::Mem | Self::C2c)
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Report => write!(f, "Report"),
            Self::Children => write!(f, "Functions with all that they call"),
            Self::Table(name) => write!(f, "Table of {name}"),
            Self::Threads => write!(f, "Threads"),
            Self::Mem => write!(f, "Memory accesses"),
            Self::C2c => write!(f, "Contended cache lines"),
            Self::Info => write!(f, "The recording and its losses"),
            Self::Callers(function) => write!(f, "Callers and callees of {}", function.symbol),
            Self::Calls(function) => write!(f, "Costliest calls of {}", function.symbol),
            Self::Code(function) => write!(f, "Annotated code of {}", function.symbol),
            Self::Type(name) => write!(f, "Fields of {name}"),
        }
    }
}

impl fmt::Display for Zoom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Comm(comm) => write!(f, "threads named {comm}"),
            Self::Pid(pid) => write!(f, "process {pid}"),
            Self::Tid(tid) => write!(f, "thread {tid}"),
            Self::Cpu(cpu) => write!(f, "CPU {cpu}"),
            Self::Dso(dso) => write!(f, "binary {dso}"),
            Self::Symbol(symbol) => write!(f, "function {symbol}"),
            Self::Call(id) => write!(f, "call {id}"),
            Self::Where(condition) => write!(f, "{condition}"),
        }
    }
}

/// The title of its view. The zooms come first, since a long name is cut at its end.
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.zooms.iter().try_for_each(|zoom| write!(f, "[{zoom}] "))?;
        write!(f, "{}{}", if self.inline { "[inline] " } else { "" }, self.subject)
    }
}
