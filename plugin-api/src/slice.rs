//! Borrowed slices and strings with a C layout.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use abi_stable::StableAbi;

/// A borrowed array. `items` may be null when `len` is 0.
#[repr(C)]
#[derive(StableAbi)]
#[sabi(bound(T: 'a))]
pub struct Slice<'a, T> {
    items: *const T,
    len: usize,
    borrow: PhantomData<&'a T>,
}

// SAFETY: a `Slice` is a `&[T]`.
unsafe impl<T: Sync> Send for Slice<'_, T> {}
// SAFETY: a `Slice` is a `&[T]`.
unsafe impl<T: Sync> Sync for Slice<'_, T> {}

impl<'a, T> Slice<'a, T> {
    pub const EMPTY: Self = Self::new(&[]);

    pub const fn new(items: &'a [T]) -> Self {
        Self { items: items.as_ptr(), len: items.len(), borrow: PhantomData }
    }

    /// The items, for as long as they are lent.
    #[inline]
    pub fn as_slice(self) -> &'a [T] {
        if self.items.is_null() {
            return &[];
        }
        // SAFETY: the parts come from a `&'a [T]`, or from C code that keeps the same contract.
        unsafe { std::slice::from_raw_parts(self.items, self.len) }
    }
}

impl<T> Clone for Slice<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Slice<'_, T> {}

impl<T> Default for Slice<'_, T> {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl<T> Deref for Slice<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        self.as_slice()
    }
}

impl<'a, T> From<&'a [T]> for Slice<'a, T> {
    fn from(items: &'a [T]) -> Self {
        Self::new(items)
    }
}

impl<T: fmt::Debug> fmt::Debug for Slice<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_slice().fmt(f)
    }
}

/// Borrowed UTF-8 text, with no terminating zero.
#[repr(transparent)]
#[derive(Clone, Copy, Default, StableAbi)]
pub struct Str<'a>(pub Slice<'a, u8>);

impl<'a> Str<'a> {
    pub const EMPTY: Self = Self::new("");

    pub const fn new(text: &'a str) -> Self {
        Self(Slice::new(text.as_bytes()))
    }

    /// The text. The other side may be C, so it is checked.
    pub fn text(self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.0.as_slice())
    }
}

impl<'a> From<&'a str> for Str<'a> {
    fn from(text: &'a str) -> Self {
        Self::new(text)
    }
}

impl PartialEq<&str> for Str<'_> {
    fn eq(&self, other: &&str) -> bool {
        *self.0 == *other.as_bytes()
    }
}

impl fmt::Display for Str<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text().fmt(f)
    }
}

impl fmt::Debug for Str<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text().fmt(f)
    }
}
