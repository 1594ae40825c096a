//! One record, read in place.

use std::hint::select_unpredictable;

use hwtrace_plugin_api::Clock;

use crate::event;
use crate::layout::{Field, RecordLayout};
use crate::operation::{CallReturn, Class, Operation, flag};

/// perf's `PERF_IP_FLAG_*`.
mod ip_flag {
    pub const BRANCH: u64 = 1 << 0;
    pub const CALL: u64 = 1 << 1;
    pub const RETURN: u64 = 1 << 2;
    pub const CONDITIONAL: u64 = 1 << 3;
    pub const IN_TX: u64 = 1 << 10;
    pub const BRANCH_MISS: u64 = 1 << 15;
    pub const NOT_TAKEN: u64 = 1 << 16;
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    data: &'a [u8],
    start: usize,
    layout: &'a RecordLayout,
}

impl<'a> Record<'a> {
    #[inline]
    pub fn new(data: &'a [u8], start: usize, layout: &'a RecordLayout) -> Self {
        Self { data, start, layout }
    }

    /// A field's payload; 0 if the record lacks it.
    #[inline]
    pub fn bits(self, field: Field) -> u64 {
        self.layout.slot(field).read(self.data, self.start)
    }

    #[inline]
    pub fn has(self, field: Field) -> bool {
        self.layout.has(field)
    }

    #[inline]
    pub fn get(self, field: Field) -> Option<u64> {
        select_unpredictable(self.has(field), Some(self.bits(field)), None)
    }

    /// The index in the header of an address or a counter.
    pub fn index(self, field: Field) -> Option<u64> {
        self.has(field).then_some(self.layout.slot(field).index.into())
    }

    /// A record without an operation packet reads as class "other", with no flags.
    #[inline]
    pub fn operation(self) -> &'static Operation {
        Operation::of(self.bits(Field::Operation))
    }

    #[inline]
    pub fn branch_flags(self) -> Option<u64> {
        let (operation, events) = (self.operation(), self.bits(Field::Events));
        let when = |condition: bool, flag: u64| u64::from(condition) * flag;
        let call = operation.link == Some(CallReturn::Call);
        // As in perf, an indirect branch that is not known to be a call counts as a return.
        let returns =
            (operation.link == Some(CallReturn::Return)) | operation.has(flag::INDIRECT) & !call;
        let flags = ip_flag::BRANCH
            | when(call, ip_flag::CALL)
            | when(returns, ip_flag::RETURN)
            | when(operation.has(flag::CONDITIONAL), ip_flag::CONDITIONAL)
            | when(events & event::TRANSACTIONAL != 0, ip_flag::IN_TX)
            | when(events & event::MISPREDICTED != 0, ip_flag::BRANCH_MISS)
            | when(events & event::NOT_TAKEN != 0, ip_flag::NOT_TAKEN);
        select_unpredictable(operation.class == Class::Branch, Some(flags), None)
    }
}

/// A timestamp on perf's clock. Some systems write timestamps that are always 0.
#[inline]
pub fn perf_time(clock: &Clock, counter: u64) -> Option<u64> {
    clock.to_perf_time(counter).filter(|_| counter != 0)
}
