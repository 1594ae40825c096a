//! A table that Python reads through Arrow: one in memory, or one that is decoded as it is read.

use std::sync::Arc;

use hwtrace_api::{Capture, Host, Result, RowBatch, RowSink, TableOptions};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::arrow::{Column, Encoder, Schema, SharedBatch, schema_capsule, stream_capsule};
use crate::health::Health;
use crate::task::{Emit, Runner, Task};

/// Gives a capture under one question's options, for a host that can cancel that question.
pub type Reopen = Arc<dyn Fn(&Host) -> Result<Capture> + Send + Sync>;

#[pyclass(frozen, module = "hwtrace._native")]
pub struct Table {
    schema: Schema,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Memory(Arc<[SharedBatch]>),
    Decode { runner: Runner, reopen: Reopen, options: TableOptions },
}

/// What a read gives. The end of a decode says how it went.
enum Piece {
    Batch(SharedBatch),
    End(Option<Health>),
}

/// One pass over a table.
enum Reader {
    Memory(std::vec::IntoIter<SharedBatch>),
    Decode(Task<Piece>),
}

impl Source {
    /// With no `schema`, a decode gives only its end.
    fn read(&self, schema: Option<Schema>) -> PyResult<Reader> {
        match self.clone() {
            Self::Memory(batches) => Ok(Reader::Memory(Vec::from(&*batches).into_iter())),
            Self::Decode { runner, reopen, options } => {
                let task = runner.start(move |host, emit| {
                    let answer = reopen(host)?.table_into(&options, |_| Sink { schema, emit })?;
                    Ok(Piece::End(Some(Health::new(&answer.health, answer.outcome))))
                });
                task.map(Reader::Decode)
            }
        }
    }
}

impl Reader {
    fn next(&mut self, py: Python<'_>) -> PyResult<Piece> {
        match self {
            Self::Memory(batches) => Ok(batches.next().map_or(Piece::End(None), Piece::Batch)),
            Self::Decode(task) => task.next(py),
        }
    }

    fn read_all(mut self, py: Python<'_>) -> PyResult<(Vec<SharedBatch>, Option<Health>)> {
        let mut batches = Vec::new();
        loop {
            match self.next(py)? {
                Piece::Batch(batch) => batches.push(batch),
                Piece::End(health) => return Ok((batches, health)),
            }
        }
    }
}

impl Table {
    pub fn new(
        py: Python<'_>,
        runner: Runner,
        reopen: Reopen,
        options: TableOptions,
    ) -> PyResult<Self> {
        let asked = (Arc::clone(&reopen), options.clone());
        let fields = runner.run(py, move |host| asked.0(host)?.fields(&asked.1))?;
        let schema = Schema::new(fields.into_iter().map(Column::from).collect());
        Ok(Self { schema, source: Source::Decode { runner, reopen, options } })
    }

    pub fn in_memory(schema: Schema, batches: Vec<SharedBatch>) -> Self {
        Self { schema, source: Source::Memory(batches.into()) }
    }
}

#[pymethods]
impl Table {
    /// The name, unit and description of each.
    fn columns(&self) -> Vec<(&str, Option<&str>, &str)> {
        self.schema.columns().map(|it| (it.name.as_str(), it.unit, it.help.as_str())).collect()
    }

    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        schema_capsule(py, &self.schema)
    }

    /// A stream that starts with its first read, since some readers only want its schema. It calls
    /// `on_end` with the health of the decode.
    fn stream<'py>(&self, py: Python<'py>, on_end: Py<PyAny>) -> PyResult<Bound<'py, PyCapsule>> {
        let (source, schema, mut started) = (self.source.clone(), self.schema.clone(), None);
        stream_capsule(py, self.schema.clone(), move |py| {
            let reader = match &mut started {
                Some(reader) => reader,
                None => started.insert(source.read(Some(schema.clone()))?),
            };
            match reader.next(py)? {
                Piece::Batch(batch) => Ok(Some(batch)),
                Piece::End(health) => on_end.call1(py, (health,)).map(|_| None),
            }
        })
    }

    fn collect(&self, py: Python<'_>) -> PyResult<(Self, Option<Health>)> {
        let (batches, health) = self.source.read(Some(self.schema.clone()))?.read_all(py)?;
        Ok((Self::in_memory(self.schema.clone(), batches), health))
    }

    /// Decodes the rows and drops them.
    fn health(&self, py: Python<'_>) -> PyResult<Option<Health>> {
        Ok(self.source.read(None)?.read_all(py)?.1)
    }
}

/// Makes Arrow's batches on the decoding threads, and passes them on in order.
struct Sink<'e> {
    schema: Option<Schema>,
    emit: Emit<'e, Piece>,
}

impl RowSink for Sink<'_> {
    type Encoder = Option<Encoder>;
    type Encoded = Option<SharedBatch>;

    fn encoder(&self) -> Self::Encoder {
        self.schema.clone().map(Encoder::new)
    }

    fn encode(encoder: &mut Self::Encoder, rows: &RowBatch<'_>) -> Self::Encoded {
        encoder.as_mut().filter(|_| rows.len > 0).map(|encoder| encoder.encode(rows))
    }

    fn bytes_of(batch: &Self::Encoded) -> usize {
        batch.as_ref().map_or(0, |batch| batch.get_buffer_memory_size())
    }

    fn write(&mut self, batch: &Self::Encoded) -> Result<()> {
        batch.clone().map_or(Ok(()), |batch| (self.emit)(Piece::Batch(batch)))
    }
}
