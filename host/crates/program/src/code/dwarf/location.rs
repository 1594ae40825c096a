//! Where a variable is, for the simple DWARF expressions that say something about a pointer.

use std::iter::from_fn;
use std::ops::Range;

use gimli::{AttributeValue, Expression, LocationLists, Operation, RawLocListEntry};

use super::sections::DwarfReader;
use super::units::DwarfUnit;

/// What an offset in a location counts from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LocationBase {
    Register(usize),
    /// The frame base of the function.
    Frame,
    /// The stack pointer as it was before the call.
    CallFrame,
    Address(u64),
}

/// Where all of a variable is, or one piece of it.
#[derive(Clone, Copy)]
pub(crate) struct VariableLocation {
    pub base: LocationBase,
    pub offset: i64,
    /// Whether `base + offset` is the address of the value, rather than the value itself.
    pub is_in_memory: bool,
    /// Where the piece starts in the variable.
    pub piece: Option<u64>,
}

/// The pieces of `expression` that are simple enough.
pub(super) fn locations<'d>(
    unit: DwarfUnit<'_, 'd>,
    expression: Expression<DwarfReader<'d>>,
) -> Vec<VariableLocation> {
    let (mut found, mut operations) = (Vec::new(), expression.operations(unit.encoding()));
    let (mut current, mut is_first, mut start) = (None::<VariableLocation>, true, 0_u64);
    let at =
        |base, offset| Some(VariableLocation { base, offset, is_in_memory: true, piece: None });
    let as_value = |location| VariableLocation { is_in_memory: false, ..location };
    loop {
        current = match operations.next() {
            Err(_) => return found,
            Ok(None) => break,
            Ok(Some(Operation::Piece { size_in_bits, bit_offset })) => {
                if let Some(whole) =
                    current.take().filter(|_| start % 8 == 0 && bit_offset.is_none())
                {
                    found.push(VariableLocation { piece: Some(start / 8), ..whole });
                }
                (is_first, start) = (true, start.saturating_add(size_in_bits));
                continue;
            }
            Ok(Some(Operation::StackValue)) => current.map(as_value),
            Ok(Some(Operation::PlusConstant { value })) => current.map(|it| VariableLocation {
                offset: it.offset.wrapping_add_unsigned(value),
                ..it
            }),
            Ok(Some(_)) if !is_first => None,
            Ok(Some(Operation::Register { register })) => {
                at(LocationBase::Register(register.0.into()), 0).map(as_value)
            }
            Ok(Some(Operation::RegisterOffset { register, offset, .. })) => {
                at(LocationBase::Register(register.0.into()), offset)
            }
            Ok(Some(Operation::FrameOffset { offset })) => at(LocationBase::Frame, offset),
            Ok(Some(Operation::CallFrameCFA)) => at(LocationBase::CallFrame, 0),
            Ok(Some(Operation::Address { address })) => at(LocationBase::Address(address), 0),
            Ok(Some(Operation::AddressIndex { index })) => {
                unit.address(index).ok().and_then(|it| at(LocationBase::Address(it), 0))
            }
            Ok(Some(_)) => None,
        };
        is_first = false;
    }
    found.extend(current);
    found
}

/// The entries of the location list that `attribute` refers to.
///
/// gimli's own iterator drops the empty ranges. GCC gives one to a parameter of an inlined
/// function that has no instruction left, and that is often the only trace of a cast.
pub(super) fn location_list<'d>(
    lists: &LocationLists<DwarfReader<'d>>,
    unit: DwarfUnit<'_, 'd>,
    attribute: AttributeValue<DwarfReader<'d>>,
) -> Option<impl Iterator<Item = (Range<u64>, Expression<DwarfReader<'d>>)>> {
    let is_split = unit.dwarf.file_type == gimli::DwarfFileType::Dwo;
    let lists = if is_split { &unit.dwarf.locations } else { lists };
    let offset = match attribute {
        AttributeValue::LocationListsRef(offset) => offset,
        AttributeValue::DebugLocListsIndex(index) => {
            lists.get_offset(unit.encoding(), unit.loclists_base, index).ok()?
        }
        _ => return None,
    };
    let entries = if is_split {
        unit.raw_locations(offset)
    } else {
        lists.raw_locations(offset, unit.encoding())
    };
    let (mut entries, mut base) = (entries.ok()?, unit.low_pc);
    let sized = |start: u64, length| start..start.wrapping_add(length);
    Some(from_fn(move || {
        loop {
            match entries.next().ok()?? {
                RawLocListEntry::BaseAddress { addr } => base = addr,
                RawLocListEntry::BaseAddressx { addr } => base = unit.address(addr).ok()?,
                RawLocListEntry::AddressOrOffsetPair { begin, end, data }
                | RawLocListEntry::OffsetPair { begin, end, data } => {
                    return Some((base.wrapping_add(begin)..base.wrapping_add(end), data));
                }
                RawLocListEntry::StartEnd { begin, end, data } => return Some((begin..end, data)),
                RawLocListEntry::StartLength { begin, length, data } => {
                    return Some((sized(begin, length), data));
                }
                RawLocListEntry::StartxEndx { begin, end, data } => {
                    return Some((unit.address(begin).ok()?..unit.address(end).ok()?, data));
                }
                RawLocListEntry::StartxLength { begin, length, data } => {
                    return Some((sized(unit.address(begin).ok()?, length), data));
                }
                RawLocListEntry::DefaultLocation { .. } => {}
            }
        }
    }))
}
