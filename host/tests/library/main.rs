//! Tests that call the host as a library.

mod capture;
mod examples;
mod fuzzing;
mod machine;
