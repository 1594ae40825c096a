//! The traits that a Rust plugin implements.

use crate::{Description, Host, Matcher, OptionSpec, Plan, Request, Result, Sink, Trace, Unit};

/// A decoder for one family of PMUs. [`register!`](crate::register) makes it visible to the host.
pub trait Plugin {
    const MATCHER: Matcher<'static>;
    const OPTIONS: &'static [OptionSpec<'static>] = &[];

    /// Parses `trace.info`, and whatever else it takes to know how to decode the chunks.
    fn open<'a>(trace: &'a Trace<'a>) -> Result<Box<dyn Session + 'a>>;
}

/// One trace, understood but not yet decoded.
pub trait Session: Sync {
    /// Lists the trace's sources, and what they decode to.
    fn describe(&self, description: &mut Description<'_>);

    /// Splits the trace into units. This runs on one thread, so it should not read the bytes.
    fn plan(&self, request: &Request<'_>, plan: &mut Plan<'_>) -> Result<()>;

    /// Makes a decoder for one thread. It gets many units, in any order.
    fn decoder<'a>(&'a self, request: Request<'a>, host: Host<'a>)
    -> Result<Box<dyn Decoder + 'a>>;
}

pub trait Decoder {
    /// Decodes one unit. Bad trace is a [`Problem`](crate::Problem); an error fails the whole job.
    fn decode(&mut self, unit: &Unit, sink: &mut Sink<'_>) -> Result<()>;
}
