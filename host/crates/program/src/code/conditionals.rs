//! Finds all the conditional branches of a binary, since a trace shows only those that ran.

use std::collections::BTreeSet;

use hwtrace_plugin_api::Isa;
use object::{Architecture, Object, ObjectKind, ObjectSymbol};

use super::{Image, ObjectFile};
use crate::isa;

/// The link address of each conditional branch in `image`. Only Arm code is searched.
pub fn conditional_branches(image: &Image) -> BTreeSet<u64> {
    let starts = isa_starts(image);
    let in_range = |(index, &(start, isa)): (usize, &(u64, Isa))| {
        let code = image.bytes_at(start).unwrap_or_default();
        let len = starts.get(index + 1).map_or(u64::MAX, |next| next.0 - start);
        let offsets = isa::conditional_branches(isa, &code[..len.min(code.len() as u64) as usize]);
        offsets.into_iter().map(move |offset| start.wrapping_add(offset))
    };
    starts.iter().enumerate().flat_map(in_range).collect()
}

/// Each address at which code of one instruction set, or data, begins, in order.
fn isa_starts(image: &Image) -> Vec<(u64, Isa)> {
    let mut starts = Vec::new();
    match image.architecture() {
        Architecture::Aarch64 | Architecture::Aarch64_Ilp32 => {
            let code = image.segments().iter().filter(|segment| segment.executable);
            starts.extend(code.map(|segment| (segment.address, Isa::A64)));
        }
        Architecture::Arm => {}
        _ => return starts,
    }
    // A module's symbols are not link addresses, and its code has no data in it.
    let files = [Some(&**image), image.debug_file()].into_iter().flatten();
    for file in files.filter(|it| it.kind() != ObjectKind::Relocatable).filter_map(ObjectFile::elf)
    {
        for symbol in file.symbols() {
            let isa = symbol.name_bytes().ok().and_then(isa::of_mapping_symbol);
            starts.extend(isa.map(|isa| (symbol.address(), isa)));
        }
    }
    starts.sort_by_key(|&(start, _)| start);
    starts
}
