//! The compressed files that users have: gzip, zstd and xz.

use std::io::{self, BufRead, Read};

/// A reader of what `input` holds, if `start`, its first bytes, show that it is compressed.
pub fn decompressor<'a>(
    start: &[u8],
    input: impl BufRead + 'a,
) -> io::Result<Option<Box<dyn Read + 'a>>> {
    Ok(Some(match start {
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Box::new(lzma_rust2::XzReader::new(input, true)),
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        // pzstd starts with a frame that decoders skip.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(input)?)
        }
        _ => return Ok(None),
    }))
}

pub(crate) fn is_compressed(start: &[u8]) -> bool {
    !matches!(decompressor(start, io::empty()), Ok(None))
}
