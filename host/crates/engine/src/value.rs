//! One cell of a result.

use std::fmt;
use std::sync::Arc;

use hwtrace_plugin_api::ColumnType;
use serde::{Serialize, Serializer};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    Absent,
    Bool(bool),
    Signed(i64),
    /// How much a count changed. A person reads it with its sign.
    Delta(i64),
    Unsigned(u64),
    Hex(u64),
    /// These two are shown to two decimal places, but compare and subtract with all their digits.
    Real(Real),
    /// A share between 0 and 1, which is shown as a percentage.
    Percent(Real),
    Text(Arc<str>),
}

/// A floating-point number, in a form that has an order and a hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Real(i64);

impl Real {
    /// NaN, which is the share of nothing, becomes 0. So does -0.
    fn new(number: f64) -> Self {
        let number = if number.is_nan() { 0.0 } else { number + 0.0 };
        Self(Self::flipped(number.to_bits().cast_signed()))
    }

    fn get(self) -> f64 {
        f64::from_bits(Self::flipped(self.0).cast_unsigned())
    }

    /// The bits of negative numbers sort in reverse, so this flips all but their sign.
    fn flipped(bits: i64) -> i64 {
        if bits < 0 { bits ^ i64::MAX } else { bits }
    }
}

impl Value {
    pub fn real(number: f64) -> Self {
        Self::Real(Real::new(number))
    }

    /// From a share between 0 and 1.
    pub fn percent(share: f64) -> Self {
        Self::Percent(Real::new(share))
    }

    /// The number, if it is a count or an address.
    pub fn as_u64(&self) -> Option<u64> {
        match *self {
            Self::Unsigned(number) | Self::Hex(number) => Some(number),
            _ => None,
        }
    }

    /// The number as it is shown, if it is a quantity. A percentage is between 0 and 100.
    pub fn quantity(&self) -> Option<f64> {
        // Adding 0 takes the sign off a number that rounds to -0.
        let shown = |hundredths: f64| hundredths.round() / 100.0 + 0.0;
        match *self {
            Self::Signed(number) | Self::Delta(number) => Some(number as f64),
            Self::Unsigned(number) => Some(number as f64),
            Self::Real(number) => Some(shown(number.get() * 100.0)),
            Self::Percent(share) => Some(shown(share.get() * 10_000.0)),
            _ => None,
        }
    }

    /// As [`quantity`](Self::quantity), with all its digits.
    pub fn unrounded(&self) -> Option<f64> {
        match *self {
            Self::Real(number) => Some(number.get()),
            Self::Percent(share) => Some(share.get() * 100.0),
            _ => self.quantity(),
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
            Self::Real(_) | Self::Percent(_) => ColumnType::REAL,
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
        exact.unwrap_or(Self::real(number as f64))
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
            Self::Real(_) | Self::Percent(_) => {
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
            Self::Absent | Self::Real(_) | Self::Percent(_) => {
                self.quantity().serialize(serializer)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fractions_are_ordered_by_all_their_digits_and_shown_with_two() {
        let rising = [-2.5, -0.004, 0.0, 0.1077, 0.1093, 7.0].map(Value::real);
        assert!(rising.is_sorted_by(|low, high| low < high));
        assert_eq!(
            rising.map(|it| it.to_string()),
            ["-2.50", "0.00", "0.00", "0.11", "0.11", "7.00"]
        );
        assert_eq!([-0.0, f64::NAN].map(Value::percent), [0.0; 2].map(Value::percent));
    }
}
