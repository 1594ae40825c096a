//! Trace elements: what packets say about the program, and what each does to the walk.

use hwtrace_plugin_api::{Event, EventKind};

use super::packet::ContextUpdate;
use crate::config::Etm4Config;
use crate::flow::{Atoms, Context, Pc, Walker};

/// The return address of an M-profile exception that follows another with no code between them.
const TAIL_CHAIN: u64 = 0xffff_fffe;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Atom {
        taken: bool,
    },
    Target(Pc),
    Context(ContextUpdate),
    SourceAddress(Pc),
    Q {
        count: Option<u32>,
        next: Pc,
    },
    Exception {
        number: u16,
        resume: Option<Pc>,
    },
    ExceptionReturn,
    FunctionReturn,
    TraceInfo,
    TraceOn,
    Timestamp(u64),
    /// A hardware event or instrumentation, which holds even if the code around it is cancelled.
    Event(Event),
    TransactionStart,
    TransactionCommit,
    TransactionFailure,
}

impl Element {
    /// Whether this is a P0 element, which is what commit and cancel packets count.
    pub fn is_p0(&self, config: &Etm4Config) -> bool {
        match self {
            Self::Atom { .. }
            | Self::SourceAddress(_)
            | Self::Q { .. }
            | Self::Exception { .. }
            | Self::FunctionReturn => true,
            Self::ExceptionReturn => config.m_profile,
            Self::TransactionStart => config.transaction_start_is_p0(),
            _ => false,
        }
    }

    pub fn survives_cancel(&self) -> bool {
        matches!(self, Self::TraceInfo | Self::Timestamp(_) | Self::Event(_))
    }

    /// Tells the walker what happened. `context` is the one in force.
    #[inline]
    pub fn apply(self, config: &Etm4Config, context: &mut Context, walker: &mut Walker) {
        let mut mark = |kind| walker.event(Event::new(kind, 0));
        match self {
            Self::ExceptionReturn => mark(EventKind::EXCEPTION_RETURN),
            Self::TransactionStart => mark(EventKind::TRANSACTION_START),
            Self::TransactionCommit => mark(EventKind::TRANSACTION_COMMIT),
            Self::TransactionFailure => {
                mark(EventKind::TRANSACTION_ABORT);
                walker.gap();
            }
            Self::Atom { taken } => walker.atoms(Atoms::one(taken)),
            Self::Target(pc) => walker.jump(pc),
            Self::Context(update) => {
                *context = Context {
                    exception_level: update.exception_level,
                    security: update.security,
                    context_id: update.context_id.or(context.context_id),
                    vmid: update.vmid.or(context.vmid),
                };
                walker.execution_state(update.aarch64);
                walker.context(*context);
            }
            Self::SourceAddress(pc) => walker.branch_from(pc),
            Self::Q { count, next } => walker.untraced(count, next),
            Self::Exception { number, resume } => {
                let resume = resume.filter(|pc| !config.m_profile || pc.address() != TAIL_CHAIN);
                walker.exception(exception_kind(number, config.m_profile), number.into(), resume);
            }
            Self::FunctionReturn => {}
            Self::TraceInfo => walker.restart(),
            Self::TraceOn => walker.gap(),
            Self::Timestamp(ticks) => walker.timestamp(ticks),
            Self::Event(event) => walker.event(event),
        }
    }
}

fn exception_kind(number: u16, m_profile: bool) -> EventKind {
    match (m_profile, number) {
        // Call; SVC.
        (false, 2) | (true, 11) => EventKind::SYSTEM_CALL,
        // Reset, debug halt, system error, IRQ and FIQ.
        (false, 0 | 1 | 4 | 14 | 15) => EventKind::INTERRUPT,
        // Reset, NMI, PendSV, SysTick, IRQs and debug halt.
        (true, 1 | 2 | 14..=24 | 0x200..) => EventKind::INTERRUPT,
        _ => EventKind::FAULT,
    }
}
