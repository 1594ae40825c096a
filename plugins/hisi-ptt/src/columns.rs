//! Macros that keep a table's schema and the code that fills it in one list.

/// Defines `COLUMNS`, and in `FILL` the loop that fills each of them from a slice of records.
macro_rules! columns {
    ($record:ty { $($column:expr => $field:expr,)* }) => {
        const COLUMNS: &[hwtrace_plugin_api::Column<'static>] = &[$($column),*];
        const FILL: &[fn(&[$record], &mut hwtrace_plugin_api::ColumnBuffer)] =
            &[$(|records, buffer| $crate::columns::fill(records, buffer, $field)),*];
    };
}

/// Defines an enum, and `LABELS` with the name that users see for each variant.
macro_rules! labelled {
    ($(#[$doc:meta])* $visibility:vis enum $name:ident {
        $($(#[$variant_doc:meta])* $variant:ident = $label:literal,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $name {
            /// In the order of the variants.
            pub const LABELS: &[hwtrace_plugin_api::Label<'static>] =
                &[$(hwtrace_plugin_api::Label::new(Self::$variant as u64, $label)),*];
        }

        impl From<$name> for u64 {
            fn from(variant: $name) -> u64 {
                variant as u64
            }
        }
    };
}

#[inline]
pub fn fill<R, V: Into<u64>>(
    records: &[R],
    buffer: &mut hwtrace_plugin_api::ColumnBuffer,
    field: impl Fn(&R) -> Option<V>,
) {
    buffer.fill(records, |record| field(record).map(Into::into));
}
