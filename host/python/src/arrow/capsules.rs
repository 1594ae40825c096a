//! Arrow's C stream interface, in the capsules that its Python protocol names.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int};

use arrow_data::ffi::FFI_ArrowArray;
use arrow_schema::ffi::FFI_ArrowSchema;
use pyo3::exceptions::{PyKeyboardInterrupt, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::schema::{Schema, SharedBatch};

/// Linux's `EIO`. A stream's errors are numbers of that kind.
const FAILED: c_int = 5;

pub fn schema_capsule<'py>(py: Python<'py>, schema: &Schema) -> PyResult<Bound<'py, PyCapsule>> {
    PyCapsule::new_with_value(py, exported(schema)?, c"arrow_schema")
}

/// A stream of what `next` gives, until that is `None` or fails.
pub fn stream_capsule<'py>(
    py: Python<'py>,
    schema: Schema,
    next: impl FnMut(Python<'_>) -> PyResult<Option<SharedBatch>> + Send + 'static,
) -> PyResult<Bound<'py, PyCapsule>> {
    let state = State { schema, next: Some(Box::new(next)), error: None };
    let stream = ArrowArrayStream {
        get_schema,
        get_next,
        get_last_error,
        release: Some(release),
        private_data: Box::into_raw(state.into()),
    };
    PyCapsule::new_with_value(py, stream, c"arrow_array_stream")
}

fn exported(schema: &Schema) -> PyResult<FFI_ArrowSchema> {
    FFI_ArrowSchema::try_from(schema.data_type())
        .map_err(|it| PyValueError::new_err(it.to_string()))
}

type Next = Box<dyn FnMut(Python<'_>) -> PyResult<Option<SharedBatch>> + Send>;

struct State {
    schema: Schema,
    /// `None` once the stream has ended or failed.
    next: Option<Next>,
    error: Option<CString>,
}

/// The specification's struct. A reader calls it from one thread at a time, with or without the GIL.
///
/// A reader takes it by copying its bytes and clearing `release` in the original. So `private_data`
/// is owned only while `release` is set.
#[repr(C)]
struct ArrowArrayStream {
    get_schema: unsafe extern "C" fn(&mut Self, *mut FFI_ArrowSchema) -> c_int,
    get_next: unsafe extern "C" fn(&mut Self, *mut FFI_ArrowArray) -> c_int,
    get_last_error: extern "C" fn(&mut Self) -> *const c_char,
    release: Option<unsafe extern "C" fn(&mut Self)>,
    private_data: *mut State,
}

// SAFETY: it owns its `State`, which is `Send`.
unsafe impl Send for ArrowArrayStream {}

impl Drop for ArrowArrayStream {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: no reader has taken or released the stream.
            unsafe { release(self) };
        }
    }
}

impl ArrowArrayStream {
    fn state(&mut self) -> &mut State {
        // SAFETY: the specification allows no call once the stream is released.
        unsafe { &mut *self.private_data }
    }
}

impl State {
    /// Runs `work` with the GIL. If it fails, so do all later calls.
    fn call<T>(&mut self, work: impl FnOnce(&mut Self, Python<'_>) -> PyResult<T>) -> Option<T> {
        if self.error.is_some() {
            return None;
        }
        let attached = |py: Python<'_>| work(self, py).map_err(|error| message(py, &error));
        match Python::try_attach(attached).unwrap_or_else(|| Err(c"Python has ended".into())) {
            Ok(value) => Some(value),
            Err(error) => {
                (self.next, self.error) = (None, Some(error));
                None
            }
        }
    }
}

/// Only text gets through the reader, which raises an exception of its own with it.
fn message(py: Python<'_>, error: &PyErr) -> CString {
    if error.is_instance_of::<PyKeyboardInterrupt>(py) {
        // Ctrl-C is raised again, so that a loop which skips the reader's errors still stops.
        // SAFETY: it only sets a flag.
        unsafe { pyo3::ffi::PyErr_SetInterrupt() };
        return c"interrupted".into();
    }
    CString::new(error.to_string().replace('\0', " ")).expect("it has no zero byte")
}

/// Gives the reader a value, or else the number of an error.
///
/// # Safety
///
/// `out` must be valid to write. What it holds is not dropped.
unsafe fn give<T>(value: Option<T>, out: *mut T) -> c_int {
    let Some(value) = value else { return FAILED };
    // SAFETY: the caller promises it.
    unsafe { out.write(value) };
    0
}

unsafe extern "C" fn get_schema(stream: &mut ArrowArrayStream, out: *mut FFI_ArrowSchema) -> c_int {
    let schema = stream.state().call(|state, _| exported(&state.schema));
    // SAFETY: the reader lends a place for the schema.
    unsafe { give(schema, out) }
}

unsafe extern "C" fn get_next(stream: &mut ArrowArrayStream, out: *mut FFI_ArrowArray) -> c_int {
    let array = stream.state().call(|state, py| {
        let batch = state.next.as_mut().map_or(Ok(None), |next| next(py))?;
        state.next.take_if(|_| batch.is_none());
        // A released array marks the end.
        Ok(batch.as_deref().map_or_else(FFI_ArrowArray::empty, FFI_ArrowArray::new))
    });
    // SAFETY: the reader lends a place for the array.
    unsafe { give(array, out) }
}

extern "C" fn get_last_error(stream: &mut ArrowArrayStream) -> *const c_char {
    stream.state().error.as_deref().map_or(std::ptr::null(), |error| error.as_ptr())
}

unsafe extern "C" fn release(stream: &mut ArrowArrayStream) {
    stream.release = None;
    // SAFETY: it came from `Box::into_raw`, and a stream is released once.
    drop(unsafe { Box::from_raw(stream.private_data) });
}
