//! x86-64, of which only the entries of a procedure linkage table are read.

use super::plt_entry::PltEntry;

/// An entry is `[endbr64] [mov $N, %r11d] [bnd] jmp *SLOT(%rip)`, in 8 or 16 bytes.
pub(super) fn plt_entries(base: u64, code: &[u8]) -> Vec<PltEntry> {
    let jump_at = |start: usize| {
        let rest = code[start..].strip_prefix(&[0xf3, 0x0f, 0x1e, 0xfa]).unwrap_or(&code[start..]);
        let rest = if rest.starts_with(&[0x41, 0xbb]) { rest.get(6..)? } else { rest };
        let rest = rest.strip_prefix(&[0xf2]).unwrap_or(rest).strip_prefix(&[0xff, 0x25])?;
        let (distance, after) = rest.split_first_chunk()?;
        let next = base.wrapping_add((code.len() - after.len()) as u64);
        let size = if after.starts_with(&[0x66, 0x90]) { 8 } else { 16 };
        let slot = next.wrapping_add_signed(i32::from_le_bytes(*distance).into());
        Some(PltEntry { offsets: start as u64..start as u64 + size, slot })
    };
    (0..code.len()).step_by(8).filter_map(jump_at).collect()
}
