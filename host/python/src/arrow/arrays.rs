//! One column of some rows, as an Arrow array.

use std::hint::select_unpredictable;

use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;
use hwtrace_api::Cells;
use hwtrace_api::plugin_api::ColumnType;
use rustc_hash::FxHashMap;

/// `None` stands for a column of a summary that has no value to tell its type by.
pub fn data_type(kind: Option<ColumnType>) -> DataType {
    match kind {
        None => DataType::Null,
        Some(ColumnType::UNSIGNED | ColumnType::HEX) => DataType::UInt64,
        Some(ColumnType::SIGNED) => DataType::Int64,
        Some(ColumnType::REAL) => DataType::Float64,
        Some(ColumnType::BOOL) => DataType::Boolean,
        // pandas takes no unsigned indices.
        Some(_) => DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into()),
    }
}

/// `name` gives the text that a cell of a column of names stands for.
pub fn array(data_type: &DataType, cells: &Cells, name: impl Fn(u64) -> String) -> ArrayData {
    let Cells { values, present } = cells;
    let array = ArrayData::builder(data_type.clone()).len(values.len());
    let array = match data_type {
        DataType::Null => array,
        DataType::Boolean => array
            .nulls(nulls(present))
            .add_buffer(bits(values, |it| u8::from(it != 0)).into_inner()),
        DataType::Dictionary(..) => {
            let (indices, names) = dictionary(cells, name);
            array.nulls(nulls(present)).add_buffer(indices.into()).add_child_data(names)
        }
        _ => array.nulls(nulls(present)).add_buffer(values.clone().into()),
    };
    array.build().expect("the buffers fit the type")
}

/// The values of `array`, in only the rows that are `present`.
pub fn with_nulls(array: ArrayData, present: &[bool]) -> ArrayData {
    array.into_builder().nulls(nulls(present)).build().expect("there is a flag for each row")
}

fn nulls(present: &[bool]) -> Option<NullBuffer> {
    Some(NullBuffer::new(bits(present, u8::from)))
}

/// A bit for each item, which `bit` makes 0 or 1.
fn bits<T: Copy>(items: &[T], bit: impl Fn(T) -> u8) -> BooleanBuffer {
    // The product has the lowest bit of each of eight bytes in its top byte.
    let gather =
        |bytes| (u64::from_le_bytes(bytes).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
    let (eights, rest) = items.as_chunks::<8>();
    let last = std::array::from_fn(|place| rest.get(place).map_or(0, |&item| bit(item)));
    let bytes = eights.iter().map(|eight| eight.map(&bit)).chain([last]).map(gather);
    BooleanBuffer::new(Vec::from_iter(bytes).into(), 0, items.len())
}

/// Each row's index, and the names. Two cells can have one name, which must be listed once.
fn dictionary(cells: &Cells, name: impl Fn(u64) -> String) -> (Vec<i32>, ArrayData) {
    let (mut by_cell, mut by_name) = (FxHashMap::default(), FxHashMap::default());
    let (mut text, mut ends) = (Vec::new(), vec![0_i32]);
    let mut add = |cell| {
        *by_name.entry(name(cell)).or_insert_with_key(|name: &String| {
            text.extend_from_slice(name.as_bytes());
            ends.push(text.len().try_into().expect("a batch has under 2 GiB of names"));
            ends.len() as i32 - 2
        })
    };
    let mut indices = vec![0; cells.values.len()];
    if let Some(first) = (0..indices.len()).find_map(|row| cells.get(row)) {
        for ((index, &cell), &is_present) in
            indices.iter_mut().zip(&cells.values).zip(&cells.present)
        {
            // An absent row is looked up as the first present one, which saves a branch on each row.
            let cell = select_unpredictable(is_present, cell, first);
            let known = by_cell.get(&cell).copied();
            *index = known.unwrap_or_else(|| *by_cell.entry(cell).or_insert(add(cell)));
        }
    }
    let names = ArrayData::builder(DataType::Utf8).len(ends.len() - 1);
    let names = names.buffers(vec![Buffer::from_vec(ends), Buffer::from_vec(text)]).build();
    (indices, names.expect("the names are text"))
}
