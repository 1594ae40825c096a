//! The extents of functions, from the tables that an unwinder reads. `strip` leaves those in place.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, CommonInformationEntry, EhFrame, Pointer, RunTimeEndian, UnwindSection,
};
use object::{Object, ObjectSection};

use crate::code::ObjectFile;
use crate::isa;

/// What `.eh_frame` says of one function, in link addresses.
pub(crate) struct FrameDescription {
    pub addresses: Range<u64>,
    /// Its language-specific data, which lists its exception handlers.
    pub handlers: Option<u64>,
}

impl ObjectFile {
    /// The entries of `.eh_frame` in order of address. A damaged table is read as far as the damage.
    pub(crate) fn frame_descriptions(&self) -> Vec<FrameDescription> {
        let Some(file) = self.elf().filter(Object::is_little_endian) else { return Vec::new() };
        let Some(section) = file.section_by_name(".eh_frame") else { return Vec::new() };
        let mut frames = EhFrame::new(section.data().unwrap_or_default(), RunTimeEndian::Little);
        frames.set_address_size(if file.is_64() { 8 } else { 4 });
        let bases = BaseAddresses::default().set_eh_frame(section.address());
        let (mut entries, mut found) = (frames.entries(&bases), Vec::new());
        // Nearly all functions share a few common entries, so the last is kept.
        let mut common: Option<CommonInformationEntry<_>> = None;
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(function) = partial.parse(|frames, bases, offset| {
                    let last = common.take().filter(|last| last.offset() == offset.0);
                    let own = last.map_or_else(|| frames.cie_from_offset(bases, offset), Ok)?;
                    Ok(common.insert(own).clone())
                })
            {
                let handlers = match function.lsda() {
                    Some(Pointer::Direct(table)) => Some(table),
                    _ => None,
                };
                let addresses = function.initial_address()..function.end_address();
                found.push(FrameDescription { addresses, handlers });
            }
        }
        found.sort_by_key(|function| function.addresses.start);
        found
    }

    /// The functions that its unwind tables list, in order of address.
    pub(crate) fn unwound_functions(&self) -> Vec<Range<u64>> {
        let described = self.frame_descriptions().into_iter().map(|it| it.addresses);
        let mut functions = Vec::from_iter(described.chain(self.arm_index().unwrap_or_default()));
        functions.sort_by_key(|addresses| addresses.start);
        functions
    }

    /// 32-bit Arm's table has only the starts of functions, each as a signed 31-bit distance from
    /// its entry.
    fn arm_index(&self) -> Option<Vec<Range<u64>>> {
        let file = self.elf().filter(Object::is_little_endian)?;
        let section = file.section_by_name(".ARM.exidx")?;
        let start = |(index, &[a, b, c, d, ..]): (u64, &[u8; 8])| {
            let distance = i32::from_le_bytes([a, b, c, d]) << 1 >> 1;
            let entry = section.address().wrapping_add(8 * index);
            isa::function_address(self.architecture(), entry.wrapping_add_signed(distance.into()))
        };
        let starts = Vec::from_iter((0..).zip(section.data().ok()?.as_chunks().0).map(start));
        let ends = starts.iter().skip(1).chain([&u64::MAX]);
        Some(starts.iter().zip(ends).map(|(&start, &end)| start..end).collect())
    }
}
