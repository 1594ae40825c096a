//! The second decode: who touches the contended lines, and where.

use std::sync::Arc;

use hwtrace_engine::{Analysis, Batch, Needs, Place, Worker};
use hwtrace_plugin_api::{ContextId, Role};
use hwtrace_program::isa::a64;
use hwtrace_program::machine::Machine;
use rustc_hash::FxHashMap;

use super::access::{Counts, Line, Reader};
use super::lines::Lines;

/// One instruction of one thread, at one offset of a line.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct User {
    pub line: Line,
    /// The same line in the thread's own address space, which differs if processes share it.
    pub own_line: Line,
    pub offset: u64,
    pub context: ContextId,
    pub code: Option<u64>,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub counts: Counts,
    /// The total latency of the hits.
    pub latency: u64,
    /// It stored, or did an atomic operation.
    pub writes: bool,
}

impl Usage {
    pub fn add(&mut self, other: Self) {
        self.counts += other.counts;
        self.latency = self.latency.saturating_add(other.latency);
        self.writes |= other.writes;
    }
}

/// A [`User`] with its place, and what it did.
pub struct Party<'a> {
    pub user: User,
    pub usage: Usage,
    pub place: Place<'a>,
    /// How many bytes its instruction reads or writes, if the binary is there and says so.
    pub size: Option<u32>,
}

impl<'a> Party<'a> {
    pub fn new(machine: &'a Machine, user: User, usage: Usage) -> Self {
        let place = Place::new(machine, user.context, user.code);
        let size = || a64::access_size(place.mapping?.a64_word_at(user.code?)?);
        Self { user, usage, place, size: size() }
    }
}

const ROLES: [Role; 3] = [Role::CODE_ADDRESS, Role::LATENCY, Role::ATOMIC];

pub struct Census<'a> {
    reader: Reader<'a>,
    pub lines: Arc<Lines>,
    pub users: FxHashMap<User, Usage>,
}

impl<'a> Census<'a> {
    pub fn new(reader: Reader<'a>, lines: Lines) -> Self {
        Self { reader, lines: lines.into(), users: FxHashMap::default() }
    }
}

impl<'a> Analysis<'a> for Census<'a> {
    type Worker = Self;

    fn needs(&self) -> Needs {
        self.reader.needs(&ROLES)
    }

    fn worker(&self) -> Self {
        Self { reader: self.reader, lines: self.lines.clone(), users: FxHashMap::default() }
    }

    fn merge(&mut self, mut worker: Self) {
        if worker.users.len() > self.users.len() {
            std::mem::swap(&mut self.users, &mut worker.users);
        }
        for (user, usage) in worker.users {
            self.users.entry(user).or_default().add(usage);
        }
    }
}

impl Worker for Census<'_> {
    type Prepared = ();

    fn process(&mut self, Batch { rows, .. }: &Batch) {
        let [code, latency, atomic] = ROLES.map(|role| self.reader.accesses.table.role(role));
        for (row, source) in
            self.reader.sources(rows).enumerate().filter(|(_, source)| source.0 != 0)
        {
            let Some(target) = self.reader.target(rows, row) else { continue };
            let Some(line) = self.lines.find(target) else { continue };
            let user = User {
                line,
                own_line: target.line,
                offset: target.offset,
                context: rows.contexts[row],
                code: rows.get(code, row),
            };
            let counts = Counts::of(source);
            self.users.entry(user).or_default().add(Usage {
                counts,
                latency: counts.hits * rows.get(latency, row).unwrap_or(0),
                writes: counts.stores > 0
                    || rows.get(atomic, row).is_some_and(|atomic| atomic != 0),
            });
        }
    }
}
