//! Names the fields that the accessors of one line touch.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hwtrace_engine::{DerivedColumn, RowAccesses, Value};

use super::accessors::Accessor;

/// The values of `data_type` and `data_field`.
pub type FieldName = [Value; 2];

pub const FIELD_KEYS: [DerivedColumn; 2] = [DerivedColumn::DATA_TYPE, DerivedColumn::DATA_FIELD];

/// The field at each offset that has one.
///
/// Some accessors cannot name theirs, such as libgcc's helpers for atomic operations. They touch the
/// same memory as the others at their offset, so each offset takes the name that most accesses give it.
pub fn fields_by_offset(
    reader: &mut RowAccesses<'_>,
    accessors: &[Accessor],
    offset_of: impl Fn(&Accessor) -> u64,
) -> BTreeMap<u64, FieldName> {
    let mut votes = BTreeMap::<_, u64>::new();
    for accessor @ Accessor { site, records, .. } in accessors {
        let access = reader.find(site.context(), site.code(), site.address);
        if let Some(field) = access.field {
            let name = FIELD_KEYS.map(|key| key.of_access(&access));
            *votes.entry((offset_of(accessor), field.object.is_record(), name)).or_default() +=
                records;
        }
    }
    let mut ranked = Vec::from_iter(votes);
    ranked.sort_by_key(|&((offset, is_in_record, _), votes)| {
        (offset, Reverse((is_in_record, votes)))
    });
    ranked.dedup_by_key(|((offset, ..), _)| *offset);
    ranked.into_iter().map(|((offset, _, name), _)| (offset, name)).collect()
}
