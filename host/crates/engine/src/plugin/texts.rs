//! Numbers the strings of a text column, so that its cells are 64-bit values like any others.

use std::sync::{Arc, Mutex};

use hwtrace_program::lock;

use crate::collections::Numbering;

/// Equal strings get the same number on every thread.
#[derive(Debug, Default)]
pub struct Texts(Mutex<Numbering<Arc<str>>>);

impl Texts {
    pub fn number(&self, text: &str) -> u64 {
        lock(&self.0).number(text.into()).into()
    }

    pub fn text(&self, number: u64) -> Arc<str> {
        lock(&self.0).items.get(number as usize).cloned().unwrap_or_default()
    }
}
