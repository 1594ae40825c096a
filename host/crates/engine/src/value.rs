//! One cell of a result.

use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};

/// Fractions are kept in hundredths, so that values compare and hash exactly.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    Absent,
    Bool(bool),
    Signed(i64),
    /// How much a count changed. A person reads it with its sign.
    Delta(i64),
    Unsigned(u64),
    Hex(u64),
    Hundredths(i128),
    PercentHundredths(i64),
    Text(Arc<str>),
}

impl Value {
    pub fn real(number: f64) -> Self {
        Self::Hundredths((number * 100.0).round() as i128)
    }

    /// From a share between 0 and 1.
    pub fn percent(share: f64) -> Self {
        Self::PercentHundredths((share * 10_000.0).round() as i64)
    }

    /// The number, if it is a count or an address.
    pub fn as_u64(&self) -> Option<u64> {
        match *self {
            Self::Unsigned(number) | Self::Hex(number) => Some(number),
            _ => None,
        }
    }

    /// The number, if it is a quantity. A percentage is between 0 and 100.
    pub fn quantity(&self) -> Option<f64> {
        match *self {
            Self::Signed(number) | Self::Delta(number) => Some(number as f64),
            Self::Unsigned(number) => Some(number as f64),
            Self::Hundredths(hundredths) => Some(hundredths as f64 / 100.0),
            Self::PercentHundredths(hundredths) => Some(hundredths as f64 / 100.0),
            _ => None,
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self::Unsigned(number)
    }
}

impl From<i128> for Value {
    fn from(number: i128) -> Self {
        let exact =
            u64::try_from(number).map(Self::Unsigned).or(i64::try_from(number).map(Self::Signed));
        exact.unwrap_or(Self::Hundredths(number.saturating_mul(100)))
    }
}

/// The value as a program reads it: no units, no separators, nothing for an absent one.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => Ok(()),
            Self::Bool(value) => value.fmt(f),
            Self::Signed(number) | Self::Delta(number) => number.fmt(f),
            Self::Unsigned(number) => number.fmt(f),
            Self::Hex(number) => write!(f, "{number:#x}"),
            Self::Hundredths(_) | Self::PercentHundredths(_) => {
                write!(f, "{:.2}", self.quantity().unwrap_or_default())
            }
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Bool(value) => value.serialize(serializer),
            Self::Signed(number) | Self::Delta(number) => number.serialize(serializer),
            Self::Unsigned(number) => number.serialize(serializer),
            Self::Hex(_) | Self::Text(_) => serializer.collect_str(self),
            Self::Absent | Self::Hundredths(_) | Self::PercentHundredths(_) => {
                self.quantity().serialize(serializer)
            }
        }
    }
}
