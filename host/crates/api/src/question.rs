//! The questions whose answer is a few ranked tables.

use hwtrace_analysis::Summary;
use hwtrace_analysis::c2c::{C2cOptions, c2c};
use hwtrace_analysis::calls::CallsOptions;
use hwtrace_analysis::info::{InfoOptions, info};
use hwtrace_analysis::mem::{MemOptions, mem};
use hwtrace_analysis::report::{ReportDetail, ReportOptions, calls, report};
use hwtrace_capture::Result;
use hwtrace_engine::{Input, Query};

use crate::decode::Traits;
use crate::options::Options;
use crate::remarks::Told;

/// A question whose answer is a [`Summary`].
#[derive(Clone, Debug)]
pub enum Question {
    Report(ReportOptions),
    Info(InfoOptions),
    Mem(MemOptions),
    C2c(C2cOptions),
    Calls(CallsOptions),
}

impl Question {
    pub(crate) fn traits(&self) -> Traits {
        let is_info = matches!(self, Self::Info(_));
        let told = if is_info { Told::NotesAndLosses } else { Told::Notes };
        Traits { streams: false, accepts_nothing: is_info, told }
    }

    pub(crate) fn query<'a>(
        &self,
        input: &'a Input<'a>,
        options: &Options,
    ) -> Result<Query<'a, Summary>> {
        match self {
            Self::Report(own) => report(input, own, options.itrace.as_ref()),
            Self::Calls(own) => calls(input, own),
            Self::Info(own) => Ok(info(input, *own, &[])),
            Self::Mem(own) => mem(input, own),
            Self::C2c(own) => c2c(input, *own),
        }
    }

    /// The same question, with only the `detail` that the format called `format` holds.
    pub(crate) fn in_detail(
        mut self,
        detail: ReportDetail,
        format: &str,
        input: &Input<'_>,
    ) -> Self {
        match &mut self {
            Self::Report(options) => {
                if options.limit.is_some() && detail != ReportDetail::RowsWithinLimits {
                    input
                        .remarks
                        .note(format!("{format} holds every row; --limit is for text and html"));
                }
                options.detail = detail;
            }
            Self::Mem(options) => options.detail = detail,
            Self::C2c(options) => options.detail = detail,
            Self::Info(_) | Self::Calls(_) => {}
        }
        self
    }
}
