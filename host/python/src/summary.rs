//! A summary, and each of its tables.

use std::sync::Arc;

use hwtrace_api::{Backtrace, SummaryFormat, Tuning, Value};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use crate::arrow::{Column, Schema};
use crate::table::Table;

#[pyclass(frozen, module = "hwtrace._native")]
pub struct Summary {
    summary: Arc<hwtrace_api::Summary>,
    tuning: Tuning,
}

impl Summary {
    pub fn new(summary: hwtrace_api::Summary, tuning: Tuning) -> Self {
        Self { summary: summary.into(), tuning }
    }
}

#[pymethods]
impl Summary {
    #[getter]
    fn notes(&self) -> &[String] {
        &self.summary.notes
    }

    /// The totals, as a table of one row.
    fn totals(&self) -> Section {
        let (measures, row) = self.summary.totals.iter().cloned().unzip();
        let units = self.summary.sections.iter().flat_map(|it| it.units.clone()).collect();
        Section::of(hwtrace_api::Section { measures, rows: vec![row], units, ..Default::default() })
    }

    /// The table that CSV holds.
    fn main(&self) -> Section {
        let all = &self.summary.sections;
        let places = (0..all.len()).filter(|&place| all[place].primary).collect();
        Section { summary: Arc::clone(&self.summary), places }
    }

    /// The other tables, with their titles.
    fn sections(&self) -> Vec<(&str, Section)> {
        let others = self.summary.sections.iter().enumerate().filter(|(_, it)| !it.primary);
        let section = |place| Section { summary: Arc::clone(&self.summary), places: vec![place] };
        let graphs = call_graphs(&self.summary).map(|it| ("Call graph", Section::of(it)));
        others.map(|(place, it)| (it.title.as_str(), section(place))).chain(graphs).collect()
    }

    /// What the program would print.
    fn text(&self, py: Python<'_>) -> PyResult<String> {
        let (mut text, health) = (Vec::new(), Default::default());
        py.detach(|| SummaryFormat::Text.write(&self.summary, &health, &self.tuning, &mut text))?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    }
}

/// Some of a summary's sections, as one table with the columns of them all.
#[pyclass(frozen, module = "hwtrace._native")]
pub struct Section {
    summary: Arc<hwtrace_api::Summary>,
    places: Vec<usize>,
}

impl Section {
    fn of(section: hwtrace_api::Section) -> Self {
        let summary = hwtrace_api::Summary { sections: vec![section], ..Default::default() };
        Self { summary: summary.into(), places: vec![0] }
    }

    fn parts(&self) -> impl Iterator<Item = &hwtrace_api::Section> + Clone {
        self.places.iter().map(|&place| &self.summary.sections[place])
    }

    fn values<'s>(&'s self, name: &'s str) -> impl Iterator<Item = &'s Value> + Clone {
        hwtrace_api::Section::column(self.parts(), name)
    }

    fn column(&self, name: &str) -> Column {
        let declared = self.parts().flat_map(|it| &it.units).find(|(of, _)| of == name);
        let is_share = self.values(name).any(|it| matches!(it, Value::Percent(_)));
        Column {
            name: name.to_owned(),
            kind: Value::common_type(self.values(name)),
            unit: declared.map(|&(_, unit)| unit).or(is_share.then_some("percent")),
            help: String::new(),
        }
    }
}

#[pymethods]
impl Section {
    #[getter]
    fn measures(&self) -> Vec<&String> {
        self.parts().flat_map(|part| &part.measures).collect()
    }

    fn __len__(&self) -> usize {
        self.parts().map(|part| part.rows.len()).sum()
    }

    fn rows<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        let rows = Vec::from_iter((0..self.__len__()).map(|_| PyDict::new(py)));
        for name in hwtrace_api::Section::columns(self.parts()) {
            let key = name.into_pyobject(py)?;
            for (row, value) in rows.iter().zip(self.values(name)) {
                row.set_item(&key, object(py, value)?)?;
            }
        }
        PyList::new(py, rows)
    }

    fn table(&self, py: Python<'_>) -> Table {
        py.detach(|| {
            let names = hwtrace_api::Section::columns(self.parts());
            let schema = Schema::new(names.iter().map(|name| self.column(name)).collect());
            let batch = schema.batch_of(self.__len__(), |column| self.values(names[column]));
            Table::in_memory(schema, vec![batch])
        })
    }
}

fn object<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Bool(truth) => truth.into_bound_py_any(py),
        Value::Signed(number) | Value::Delta(number) => number.into_bound_py_any(py),
        Value::Unsigned(number) | Value::Hex(number) => number.into_bound_py_any(py),
        Value::Text(text) => (**text).into_bound_py_any(py),
        Value::Absent | Value::Real(_) | Value::Percent(_) => {
            value.quantity().into_bound_py_any(py)
        }
    }
}

fn section(keys: &[&str], measures: &[&str], rows: Vec<Vec<Value>>) -> hwtrace_api::Section {
    let [keys, measures] = [keys, measures].map(|all| all.iter().map(|&it| it.into()).collect());
    hwtrace_api::Section { keys, measures, rows, primary: true, ..Default::default() }
}

/// A row for each frame of the graphs that `call_graph` asks for, with the number of its main row.
fn call_graphs(summary: &hwtrace_api::Summary) -> Option<hwtrace_api::Section> {
    let graphs = summary.sections.iter().filter(|it| it.primary).flat_map(|it| &it.graphs);
    let rows = Vec::from_iter((0_u64..).zip(graphs).flat_map(|(row, frames)| {
        frames.iter().map(move |frame| {
            let (depth, symbol) = (frame.depth as u64, Value::Text(frame.symbol.clone()));
            vec![row.into(), depth.into(), symbol, frame.instructions.into()]
        })
    }));
    (!rows.is_empty()).then(|| section(&["row", "depth", "symbol"], &["instructions"], rows))
}

/// A row for each frame of each thread.
pub fn of_backtraces(threads: &[Backtrace]) -> hwtrace_api::Summary {
    const COLUMNS: [&str; 13] = [
        "pid",
        "tid",
        "comm",
        "cpu",
        "time",
        "frame",
        "ip",
        "symbol",
        "srcline",
        "dso",
        "inlined",
        "assumed",
        "exception",
    ];
    let number = |number: Option<u64>| number.map_or(Value::Absent, Value::from);
    let rows = threads.iter().flat_map(|thread| {
        let [pid, tid, cpu] = [thread.pid, thread.tid, thread.cpu].map(|id| id.map(u64::from));
        thread.frames.iter().enumerate().map(move |(index, frame)| {
            let exception = thread.exception.filter(|exception| exception.frame == index);
            vec![
                number(pid),
                number(tid),
                Value::Text(thread.comm.clone()),
                number(cpu),
                number(thread.time),
                (index as u64).into(),
                Value::Hex(frame.ip),
                frame.symbol.as_str().into(),
                frame.srcline.as_str().into(),
                frame.dso.as_str().into(),
                Value::Bool(frame.inlined),
                Value::Bool(frame.assumed),
                exception.map_or(Value::Absent, |exception| exception.kind.into()),
            ]
        })
    });
    let units = vec![("time".to_owned(), "nanoseconds")];
    hwtrace_api::Summary {
        totals: vec![("threads".to_owned(), (threads.len() as u64).into())],
        sections: vec![hwtrace_api::Section { units, ..section(&COLUMNS, &[], rows.collect()) }],
        ..Default::default()
    }
}
