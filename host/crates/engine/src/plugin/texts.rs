//! Numbers the strings of a text column, so that its cells are 64-bit values like any others.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

/// Equal strings get the same number on every thread.
#[derive(Debug, Default)]
pub(crate) struct Texts(Mutex<NumberedTexts>);

#[derive(Debug, Default)]
struct NumberedTexts {
    numbers: FxHashMap<Arc<str>, u64>,
    texts: Vec<Arc<str>>,
}

impl Texts {
    pub fn number(&self, text: &str) -> u64 {
        let NumberedTexts { numbers, texts } = &mut *self.lock();
        numbers.get(text).copied().unwrap_or_else(|| {
            let (number, text) = (texts.len() as u64, Arc::<str>::from(text));
            numbers.insert(Arc::clone(&text), number);
            texts.push(text);
            number
        })
    }

    pub fn text(&self, number: u64) -> Arc<str> {
        self.lock().texts.get(number as usize).cloned().unwrap_or_default()
    }

    fn lock(&self) -> MutexGuard<'_, NumberedTexts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
