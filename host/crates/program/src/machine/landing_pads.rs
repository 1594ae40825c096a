//! Where a thrown exception resumes a frame, from the tables that the unwinder itself reads.
//!
//! A recursive function has many frames, and only this tells which of them an exception reached.

use gimli::{BaseAddresses, DwEhPe, EhFrame, EndianSlice, Reader, RunTimeEndian, UnwindSection};
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

use super::Mapping;
use crate::code::{DwarfReader, Image};

/// A function with exception handlers, in link addresses.
struct HandlerTable {
    start: u64,
    end: u64,
    /// The address of its language-specific data.
    table: u64,
}

/// Each file's exception handlers, in order of address, read on first use. The key is the address
/// of its `Image`.
#[derive(Default)]
pub struct LandingPads(FxHashMap<usize, Vec<HandlerTable>>);

impl LandingPads {
    /// The landing pad of the call that returns to `return_address`.
    pub fn of_call(&mut self, mapping: &Mapping, return_address: u64) -> Option<u64> {
        let image = mapping.image().ok()?;
        let call = mapping.link_address(return_address)?.checked_sub(1)?;
        let all = self
            .0
            .entry(std::ptr::from_ref(image).addr())
            .or_insert_with(|| handlers(image).unwrap_or_default());
        let own = all[..all.partition_point(|it| it.start <= call)].last()?;
        let table = image.bytes_at(own.table).filter(|_| call < own.end)?;
        let pad = pad_offset(EndianSlice::new(table, RunTimeEndian::Little), call - own.start)?;
        Some(own.start.wrapping_add(pad).wrapping_add(mapping.bias()?))
    }
}

fn handlers(image: &Image) -> Option<Vec<HandlerTable>> {
    let file = image.elf().filter(Object::is_little_endian)?;
    let section = file.section_by_name(".eh_frame")?;
    let mut frames = EhFrame::new(section.data().ok()?, RunTimeEndian::Little);
    frames.set_address_size(if file.is_64() { 8 } else { 4 });
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let (mut entries, mut found) = (frames.entries(&bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let gimli::CieOrFde::Fde(partial) = entry
            && let Ok(function) = partial.parse(EhFrame::cie_from_offset)
            && let Some(gimli::Pointer::Direct(table)) = function.lsda()
        {
            let (start, end) = (function.initial_address(), function.end_address());
            found.push(HandlerTable { start, end, table });
        }
    }
    found.sort_by_key(|handlers| handlers.start);
    Some(found)
}

/// Looks `call` up in a call-site table. Both offsets are from the function's start.
fn pad_offset(mut table: DwarfReader<'_>, call: u64) -> Option<u64> {
    let is_omitted = |table: &mut DwarfReader<'_>| Some(DwEhPe(table.read_u8().ok()?).is_absent());
    // A table with its own base for landing pads is not read. Compilers write one only when they
    // split a function into sections.
    is_omitted(&mut table)?.then_some(())?;
    if !is_omitted(&mut table)? {
        table.skip_leb128().ok()?;
    }
    let encoding = DwEhPe(table.read_u8().ok()?);
    let len = table.read_uleb128().ok()?;
    let mut sites = table.split(len.try_into().ok()?).ok()?;
    loop {
        let mut field = || match encoding {
            gimli::DW_EH_PE_uleb128 => sites.read_uleb128().ok(),
            gimli::DW_EH_PE_udata4 | gimli::DW_EH_PE_sdata4 => sites.read_u32().ok().map(u64::from),
            _ => None,
        };
        let (start, len, pad) = (field()?, field()?, field()?);
        if call.checked_sub(start)? < len {
            return (pad != 0).then_some(pad);
        }
        sites.skip_leb128().ok()?;
    }
}
