//! Where a thrown exception resumes a frame, from the tables that the unwinder itself reads.
//!
//! A recursive function has many frames, and only this tells which of them an exception reached.

use gimli::{DwEhPe, EndianSlice, Reader, RunTimeEndian};
use rustc_hash::FxHashMap;

use super::Mapping;
use crate::code::{DwarfReader, FrameDescription};

/// Each file's functions with exception handlers, in order of address and read on first use. The key
/// is the address of the file's `Image`.
#[derive(Default)]
pub struct LandingPads(FxHashMap<usize, Vec<FrameDescription>>);

impl LandingPads {
    /// The landing pad of the call that returns to `return_address`.
    pub fn of_call(&mut self, mapping: &Mapping, return_address: u64) -> Option<u64> {
        let image = mapping.image().ok()?;
        let call = mapping.link_address(return_address)?.checked_sub(1)?;
        let all = self.0.entry(std::ptr::from_ref(image).addr()).or_insert_with(|| {
            image.frame_descriptions().into_iter().filter(|it| it.handlers.is_some()).collect()
        });
        let FrameDescription { addresses, handlers } =
            all[..all.partition_point(|it| it.addresses.start <= call)].last()?;
        let table = image.bytes_at((*handlers)?).filter(|_| call < addresses.end)?;
        let table = EndianSlice::new(table, RunTimeEndian::Little);
        let pad = pad_offset(table, call - addresses.start)?;
        Some(addresses.start.wrapping_add(pad).wrapping_add(mapping.bias()?))
    }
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
