//! The `formatter/1` interface: an output format for the host's tables.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::null_mut;

use abi_stable::StableAbi;

use crate::callbacks::State;
use crate::status::{attempt, free, guard};
use crate::{
    Column, Failure, InterfaceTable, OptionSpec, Result, Rows, Setting, Slice, Status, Str,
};

/// Writes one table in a format of its own. It stays on the thread that opened it, and a batch may
/// have several at once. A plugin may have one for each of its formats. Since API 1.1.
pub trait Formatter: Sized {
    const FORMAT: FormatSpec<'static>;

    fn open(request: &FormatRequest<'_>) -> Result<Self>;

    /// Takes the next rows, of which there is at least one. [`Rows::chunk`] is 0.
    fn rows(&mut self, rows: &Rows<'_>, out: &mut OutputFile<'_>) -> Result<()>;

    /// Follows the last rows, unless the job has failed.
    fn finish(&mut self, _out: &mut OutputFile<'_>) -> Result<()> {
        Ok(())
    }
}

/// What a user sees of a format.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct FormatSpec<'a> {
    /// What `--format` calls it. An output file with this extension chooses it too.
    pub name: Str<'a>,
    pub help: Str<'a>,
    /// Options of the plugin's, besides those of its decoder.
    pub options: Slice<'a, OptionSpec<'a>>,
    /// Not 0 if it must be kept off a terminal.
    pub is_binary: u32,
}

impl<'a> FormatSpec<'a> {
    /// A format of text, with no options.
    pub const fn new(name: &'a str, help: &'a str) -> Self {
        Self { name: Str::new(name), help: Str::new(help), options: Slice::EMPTY, is_binary: 0 }
    }
}

/// The table that is to be written.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct FormatRequest<'a> {
    /// Each has a name and a type: `UNSIGNED`, `SIGNED`, `HEX`, `BOOL`, `REAL` or `TEXT`. Symbols,
    /// labels and all other names come as `TEXT`, which is as the capture has it and not escaped.
    pub columns: Slice<'a, Column<'a>>,
    /// The user's values for the plugin's options.
    pub options: Slice<'a, Setting<'a>>,
}

impl<'a> FormatRequest<'a> {
    /// The value of an option, if the user set it.
    pub fn option(&self, name: &str) -> Option<Str<'a>> {
        Setting::last(&self.options, name)
    }
}

/// The file or stream that the user named. The host makes a file appear whole or not at all.
#[repr(C)]
#[derive(StableAbi)]
pub struct OutputFile<'a> {
    state: State<'a>,
    append: unsafe extern "C" fn(state: *mut c_void, bytes: Slice<'_, u8>),
}

callbacks!(OutputFile<'a>: OutputFileTarget {
    /// Adds bytes, through a buffer. If that fails, the host fails the job when the call returns.
    fn append(bytes: Slice<'_, u8>);
});

impl std::io::Write for OutputFile<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.append(bytes.into());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// The table of `formatter/1`.
#[repr(C)]
#[derive(StableAbi)]
pub struct FormatterTable {
    format: FormatSpec<'static>,
    open: unsafe extern "C" fn(
        request: &FormatRequest<'_>,
        formatter: &mut *mut c_void,
        failure: &mut Failure<'_>,
    ) -> Status,
    rows: unsafe extern "C" fn(
        formatter: *mut c_void,
        rows: &Rows<'_>,
        out: &mut OutputFile<'_>,
        failure: &mut Failure<'_>,
    ) -> Status,
    finish: unsafe extern "C" fn(
        formatter: *mut c_void,
        out: &mut OutputFile<'_>,
        failure: &mut Failure<'_>,
    ) -> Status,
    free_formatter: unsafe extern "C" fn(formatter: *mut c_void),
}

// SAFETY: no other table has this id.
unsafe impl InterfaceTable for FormatterTable {
    const ID: &'static str = "formatter/1";
}

impl FormatterTable {
    /// The table that calls `F`.
    pub const fn of<F: Formatter>() -> Self {
        Self {
            format: F::FORMAT,
            open: open::<F>,
            rows: rows::<F>,
            finish: finish::<F>,
            free_formatter: free::<F>,
        }
    }

    pub fn format(&self) -> FormatSpec<'static> {
        self.format
    }

    pub fn open(&self, request: &FormatRequest<'_>) -> Result<FormatterHandle<'_>, String> {
        let mut formatter = null_mut();
        // SAFETY: the function keeps nothing that it is lent.
        attempt(|failure| unsafe { (self.open)(request, &mut formatter, failure) })?;
        Ok(FormatterHandle { table: self, formatter })
    }
}

/// The host's hold on a plugin's formatter.
pub struct FormatterHandle<'a> {
    table: &'a FormatterTable,
    formatter: *mut c_void,
}

impl FormatterHandle<'_> {
    pub fn rows(&mut self, rows: &Rows<'_>, out: &mut OutputFile<'_>) -> Result<(), String> {
        // SAFETY: the formatter is live, is this table's, and cannot leave its thread.
        attempt(|failure| unsafe { (self.table.rows)(self.formatter, rows, out, failure) })
    }

    pub fn finish(&mut self, out: &mut OutputFile<'_>) -> Result<(), String> {
        // SAFETY: the formatter is live, is this table's, and cannot leave its thread.
        attempt(|failure| unsafe { (self.table.finish)(self.formatter, out, failure) })
    }
}

impl Drop for FormatterHandle<'_> {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the formatter any more.
        unsafe { (self.table.free_formatter)(self.formatter) }
    }
}

unsafe extern "C" fn open<F: Formatter>(
    request: &FormatRequest<'_>,
    formatter: &mut *mut c_void,
    failure: &mut Failure<'_>,
) -> Status {
    guard(failure, || F::open(request).map(|it| *formatter = Box::into_raw(Box::new(it)).cast()))
}

unsafe extern "C" fn rows<F: Formatter>(
    handle: *mut c_void,
    rows: &Rows<'_>,
    out: &mut OutputFile<'_>,
    failure: &mut Failure<'_>,
) -> Status {
    // SAFETY: the host passes a live formatter, from one thread.
    guard(failure, || unsafe { &mut *handle.cast::<F>() }.rows(rows, out))
}

unsafe extern "C" fn finish<F: Formatter>(
    handle: *mut c_void,
    out: &mut OutputFile<'_>,
    failure: &mut Failure<'_>,
) -> Status {
    // SAFETY: the host passes a live formatter, from one thread.
    guard(failure, || unsafe { &mut *handle.cast::<F>() }.finish(out))
}
