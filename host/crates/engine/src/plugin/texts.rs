//! Numbers the strings of a text column, so that its cells are 64-bit values like any others.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use crate::tuning::lock;

/// Equal strings get the same number on every thread.
#[derive(Debug, Default)]
pub struct Texts(Mutex<NumberedTexts>);

#[derive(Debug, Default)]
struct NumberedTexts {
    numbers: FxHashMap<Arc<str>, u64>,
    texts: Vec<Arc<str>>,
}

impl Texts {
    pub fn number(&self, text: &str) -> u64 {
        let NumberedTexts { numbers, texts } = &mut *lock(&self.0);
        numbers.get(text).copied().unwrap_or_else(|| {
            let (number, text) = (texts.len() as u64, Arc::<str>::from(text));
            numbers.insert(Arc::clone(&text), number);
            texts.push(text);
            number
        })
    }

    pub fn text(&self, number: u64) -> Arc<str> {
        lock(&self.0).texts.get(number as usize).cloned().unwrap_or_default()
    }
}
