//! The files that a running process has mapped, as `/proc/PID/maps` lists them.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// A part of a file, at its addresses in the process.
#[derive(Debug, PartialEq, Eq)]
pub struct FileMap<'m> {
    pub path: &'m Path,
    pub addresses: Range<u64>,
    /// Where the part starts in the file.
    pub offset: u64,
    pub is_code: bool,
}

/// Reads the text of `maps`, in which a path need not be UTF-8.
pub fn file_maps(maps: &[u8]) -> impl Iterator<Item = FileMap<'_>> {
    maps.split(|&byte| byte == b'\n').filter_map(|line| {
        let (fields, path) = line.split_at(line.windows(2).position(|pair| pair == b" /")? + 1);
        let mut fields = str::from_utf8(fields).ok()?.split(' ');
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let ((start, end), access) = (fields.next()?.split_once('-')?, fields.next()?);
        Some(FileMap {
            path: OsStr::from_bytes(path).as_ref(),
            addresses: hex(start)?..hex(end)?,
            offset: hex(fields.next()?)?,
            is_code: access.contains('x'),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_bytes_and_memory_without_a_file_is_left_out() {
        let maps = b"1000-3000 r-xp 00004000 08:01 17     /opt/caf\xe9 /app\n\
                     3000-4000 rw-p 00000000 00:00 0      [heap]\n";
        let path = OsStr::from_bytes(b"/opt/caf\xe9 /app").as_ref();
        let expected = FileMap { path, addresses: 0x1000..0x3000, offset: 0x4000, is_code: true };
        assert_eq!(Vec::from_iter(file_maps(maps)), [expected]);
    }
}
