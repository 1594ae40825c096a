//! The library's errors as Python's exceptions.

use hwtrace_api::Error;
use pyo3::exceptions::PyOSError;
use pyo3::{PyErr, import_exception};

import_exception!(hwtrace._errors, EmptyError);
import_exception!(hwtrace._errors, InputError);
import_exception!(hwtrace._errors, PluginError);
import_exception!(hwtrace._errors, RegressionError);
import_exception!(hwtrace._errors, UsageError);

pub fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Usage(_) | Error::Lacking { .. } | Error::Condition(_) => {
            UsageError::new_err(message)
        }
        Error::Empty(_) => EmptyError::new_err(message),
        Error::Plugin { .. } => PluginError::new_err(message),
        Error::Io { action, cause } => match cause.raw_os_error() {
            // Python picks the subclass, such as `FileNotFoundError`, by the number.
            Some(number) => PyOSError::new_err((number, format!("{action}: {cause}"))),
            None => PyOSError::new_err(message),
        },
        Error::Input(_) | Error::Caller(_) => InputError::new_err(message),
    }
}
