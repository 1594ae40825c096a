//! Writes Android packages: zip files whose entries start on a page, as `zipalign` leaves them.

use std::io::Write;

use flate2::write::DeflateEncoder;
use flate2::{Compression, Crc};

use crate::bytes::Fields;

const PAGE: usize = 4096;
const LOCAL_HEADER_SIZE: usize = 30;
const VERSION: u16 = 20;

/// A package of `files`, and the offset of each one's bytes in it.
pub fn package(files: &[(&str, &[u8])], is_deflated: bool) -> (Vec<u8>, Vec<u64>) {
    let (mut zip, mut directory, mut offsets) = (Vec::new(), Vec::new(), Vec::new());
    for &(name, content) in files {
        let (mut crc, mut deflater) =
            (Crc::new(), DeflateEncoder::new(Vec::new(), Compression::fast()));
        crc.update(content);
        let deflated = deflater.write_all(content).and_then(|()| deflater.finish());
        let stored = if is_deflated { deflated.expect("memory has room") } else { content.into() };
        let (start, name_end) = (zip.len(), zip.len() + LOCAL_HEADER_SIZE + name.len());
        let fields = (Vec::new().u16(VERSION).u16(0).u16(if is_deflated { 8 } else { 0 }).u32(0))
            .u32(crc.sum())
            .u32(stored.len() as u32)
            .u32(content.len() as u32)
            .u16(name.len() as u16);
        let padding = name_end.next_multiple_of(PAGE) - name_end;
        zip = zip
            .u32(0x0403_4b50)
            .bytes(&fields)
            .u16(padding as u16)
            .bytes(name.as_bytes())
            .align(PAGE);
        offsets.push(zip.len() as u64);
        zip.extend(stored);
        directory = directory.u32(0x0201_4b50).u16(VERSION).bytes(&fields).bytes(&[0; 12]);
        directory = directory.u32(start as u32).bytes(name.as_bytes());
    }
    let (count, start) = (files.len() as u16, zip.len() as u32);
    let end = Vec::new().u32(0x0605_4b50).u32(0).u16(count).u16(count).u32(directory.len() as u32);
    (zip.bytes(&directory).bytes(&end).u32(start).u16(0), offsets)
}
