//! The `decoder/1` interface: its table, and the safe wrappers on both sides of it.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::null_mut;

use abi_stable::StableAbi;

use crate::status::{attempt, free, guard};
use crate::{
    Decoder, Description, Failure, Host, InterfaceTable, Plan, Plugin, Request, Session, Sink,
    Slice, Status, Str, Trace, Unit, host_panic,
};

/// Which traces a plugin decodes.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Matcher<'a> {
    /// PMU names, in which `*` stands for any text.
    pub pmus: Slice<'a, Str<'a>>,
    /// `AUXTRACE_INFO` type numbers, for captures that lack PMU names.
    pub info_types: Slice<'a, u32>,
}

impl<'a> Matcher<'a> {
    pub const fn new(pmus: &'a [Str<'a>], info_types: &'a [u32]) -> Self {
        Self { pmus: Slice::new(pmus), info_types: Slice::new(info_types) }
    }
}

/// The values that an option takes.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct OptionType(pub u32);

impl OptionType {
    pub const BOOL: OptionType = OptionType(0);
    pub const INTEGER: OptionType = OptionType(1);
    pub const TEXT: OptionType = OptionType(2);
    /// In a config, relative to the config.
    pub const PATH: OptionType = OptionType(3);
}

/// The boolean option that `--itrace=T` sets in a plugin that declares it: the trace's timestamps
/// are on perf's clock, though the capture does not say so.
pub const OPTION_TRUST_TIMESTAMPS: &str = "trust_timestamps";

/// An option that the user can set for a plugin.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct OptionSpec<'a> {
    pub name: Str<'a>,
    pub help: Str<'a>,
    pub kind: OptionType,
}

impl<'a> OptionSpec<'a> {
    pub const fn new(name: &'a str, kind: OptionType, help: &'a str) -> Self {
        Self { name: Str::new(name), help: Str::new(help), kind }
    }
}

/// The table of `decoder/1`. Threads share a session; a decoder stays on the thread that made it.
#[repr(C)]
#[derive(StableAbi)]
pub struct DecoderTable {
    matcher: Matcher<'static>,
    options: Slice<'static, OptionSpec<'static>>,
    open: unsafe extern "C" fn(
        trace: &Trace<'_>,
        session: &mut *mut c_void,
        failure: &mut Failure<'_>,
    ) -> Status,
    describe: unsafe extern "C" fn(
        session: *mut c_void,
        description: &mut Description<'_>,
        failure: &mut Failure<'_>,
    ) -> Status,
    plan: unsafe extern "C" fn(
        session: *mut c_void,
        request: &Request<'_>,
        plan: &mut Plan<'_>,
        failure: &mut Failure<'_>,
    ) -> Status,
    /// What `request` and `host` point to outlives the decoder.
    new_decoder: unsafe extern "C" fn(
        session: *mut c_void,
        request: Request<'_>,
        host: Host<'_>,
        decoder: &mut *mut c_void,
        failure: &mut Failure<'_>,
    ) -> Status,
    decode: unsafe extern "C" fn(
        decoder: *mut c_void,
        unit: &Unit,
        sink: &mut Sink<'_>,
        failure: &mut Failure<'_>,
    ) -> Status,
    free_decoder: unsafe extern "C" fn(decoder: *mut c_void),
    free_session: unsafe extern "C" fn(session: *mut c_void),
}

// SAFETY: no other table has this id.
unsafe impl InterfaceTable for DecoderTable {
    const ID: &'static str = "decoder/1";
}

impl DecoderTable {
    /// The table that calls `P`.
    pub const fn of<P: Plugin>() -> Self {
        Self {
            matcher: P::MATCHER,
            options: Slice::new(P::OPTIONS),
            open: open::<P>,
            describe,
            plan,
            new_decoder,
            decode,
            free_decoder: free::<Box<dyn Decoder>>,
            free_session: free::<Box<dyn Session>>,
        }
    }

    pub fn matcher(&self) -> Matcher<'static> {
        self.matcher
    }

    pub fn options(&self) -> &'static [OptionSpec<'static>] {
        self.options.as_slice()
    }

    /// Opens a session. Here and in the handles, an error is the plugin's own message.
    pub fn open<'a>(&'a self, trace: &'a Trace<'a>) -> Result<SessionHandle<'a>, String> {
        let mut session = null_mut();
        // SAFETY: the handle borrows `trace`, so it outlives the session.
        attempt(|failure| unsafe { (self.open)(trace, &mut session, failure) })?;
        Ok(SessionHandle { table: self, session })
    }
}

/// The host's hold on a plugin's session.
pub struct SessionHandle<'a> {
    table: &'a DecoderTable,
    session: *mut c_void,
}

// SAFETY: the interface requires that threads can share a session.
unsafe impl Sync for SessionHandle<'_> {}

impl SessionHandle<'_> {
    pub fn describe(&self, description: &mut Description<'_>) -> Result<(), String> {
        // SAFETY: the session is open, and is this table's.
        attempt(|failure| unsafe { (self.table.describe)(self.session, description, failure) })
    }

    pub fn plan(&self, request: &Request<'_>) -> Result<Vec<Unit>, String> {
        let mut units = Vec::new();
        self.plan_into(request, &mut Plan::new(&mut units)).map(|()| units)
    }

    /// As [`plan`](Self::plan), for a host that watches the units arrive.
    pub fn plan_into(&self, request: &Request<'_>, plan: &mut Plan<'_>) -> Result<(), String> {
        // SAFETY: the session is open, and is this table's.
        attempt(|failure| unsafe { (self.table.plan)(self.session, request, plan, failure) })
    }

    pub fn decoder<'a>(
        &'a self,
        request: Request<'a>,
        host: Host<'a>,
    ) -> Result<DecoderHandle<'a>, String> {
        let (table, mut decoder) = (self.table, null_mut());
        // SAFETY: the handle borrows the session, the request and the host.
        attempt(|failure| unsafe {
            (table.new_decoder)(self.session, request, host, &mut decoder, failure)
        })?;
        Ok(DecoderHandle { table, decoder, borrow: PhantomData })
    }
}

impl Drop for SessionHandle<'_> {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the session any more.
        unsafe { (self.table.free_session)(self.session) }
    }
}

/// The host's hold on a plugin's decoder.
pub struct DecoderHandle<'a> {
    table: &'a DecoderTable,
    decoder: *mut c_void,
    borrow: PhantomData<Host<'a>>,
}

impl DecoderHandle<'_> {
    pub fn decode(&mut self, unit: &Unit, sink: &mut Sink<'_>) -> Result<(), String> {
        // SAFETY: the decoder is live, is this table's, and cannot leave its thread.
        attempt(|failure| unsafe { (self.table.decode)(self.decoder, unit, sink, failure) })
    }
}

impl Drop for DecoderHandle<'_> {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the decoder any more.
        let free = || unsafe { (self.table.free_decoder)(self.decoder) };
        // The work is done, so a panic in a callback has no job left to fail.
        let _ = host_panic::collect(free);
    }
}

// The plugin's side. A trait object is two words wide, so each handle points to a box of a box.

fn into_handle<T: ?Sized>(object: Box<T>) -> *mut c_void {
    Box::into_raw(Box::new(object)).cast()
}

/// # Safety
/// `handle` is from [`open`], and is not freed during `'a`.
unsafe fn session<'a>(handle: *mut c_void) -> &'a dyn Session {
    // SAFETY: the caller's promise.
    unsafe { &**handle.cast::<Box<dyn Session>>() }
}

unsafe extern "C" fn open<P: Plugin>(
    trace: &Trace<'_>,
    session: &mut *mut c_void,
    failure: &mut Failure<'_>,
) -> Status {
    guard(failure, || P::open(trace).map(|opened| *session = into_handle(opened)))
}

unsafe extern "C" fn describe(
    handle: *mut c_void,
    description: &mut Description<'_>,
    failure: &mut Failure<'_>,
) -> Status {
    guard(failure, || {
        // SAFETY: the host passes an open session.
        unsafe { session(handle) }.describe(description);
        Ok(())
    })
}

unsafe extern "C" fn plan(
    handle: *mut c_void,
    request: &Request<'_>,
    plan: &mut Plan<'_>,
    failure: &mut Failure<'_>,
) -> Status {
    // SAFETY: the host passes an open session.
    guard(failure, || unsafe { session(handle) }.plan(request, plan))
}

unsafe extern "C" fn new_decoder(
    handle: *mut c_void,
    request: Request<'_>,
    host: Host<'_>,
    decoder: &mut *mut c_void,
    failure: &mut Failure<'_>,
) -> Status {
    guard(failure, || {
        // SAFETY: the host passes an open session, and frees it after its decoders.
        let made = unsafe { session(handle) }.decoder(request, host);
        made.map(|made| *decoder = into_handle(made))
    })
}

unsafe extern "C" fn decode(
    handle: *mut c_void,
    unit: &Unit,
    sink: &mut Sink<'_>,
    failure: &mut Failure<'_>,
) -> Status {
    // SAFETY: the host passes a live decoder, from one thread.
    guard(failure, || unsafe { &mut *handle.cast::<Box<dyn Decoder>>() }.decode(unit, sink))
}
