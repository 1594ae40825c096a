//! One cell of a result.

use std::fmt;
use std::sync::Arc;

use hwtrace_plugin_api::ColumnType;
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

    /// The type of column that can hold all of `values`, unless they are all absent.
    pub fn common_type<'v>(values: impl Iterator<Item = &'v Self>) -> Option<ColumnType> {
        let quantities = [ColumnType::UNSIGNED, ColumnType::SIGNED, ColumnType::REAL];
        values.filter_map(Self::column_type).reduce(|one, other| match one == other {
            true => one,
            false if quantities.contains(&one) && quantities.contains(&other) => ColumnType::REAL,
            false => ColumnType::TEXT,
        })
    }

    fn column_type(&self) -> Option<ColumnType> {
        Some(match self {
            Self::Absent => return None,
            Self::Bool(_) => ColumnType::BOOL,
            Self::Signed(_) | Self::Delta(_) => ColumnType::SIGNED,
            Self::Unsigned(_) => ColumnType::UNSIGNED,
            Self::Hex(_) => ColumnType::HEX,
            Self::Hundredths(_) | Self::PercentHundredths(_) => ColumnType::REAL,
            Self::Text(_) => ColumnType::TEXT,
        })
    }

    /// Its cell in a column of numbers or of truth values.
    pub fn as_cell(&self, kind: ColumnType) -> Option<u64> {
        match *self {
            _ if kind == ColumnType::REAL => self.quantity().map(f64::to_bits),
            Self::Bool(truth) => Some(truth.into()),
            Self::Signed(number) | Self::Delta(number) => Some(number.cast_unsigned()),
            _ => self.as_u64(),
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
