//! The compressed files that users have: gzip, zstd and xz.

use std::io::{self, BufRead, ErrorKind, Read};

use flate2::bufread::GzDecoder;
use lzma_rust2::{Action, Status, XzStream};

/// The largest window that `zstd --long` writes is 2 GiB.
const MAX_WINDOW_LOG: u32 = 31;

/// A reader of what `input` holds, if `start`, its first bytes, show that it is compressed.
pub fn decompressor<'a>(
    start: &[u8],
    input: impl BufRead + 'a,
) -> io::Result<Option<Box<dyn Read + 'a>>> {
    Ok(Some(match start {
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Box::new(Xz(XzStream::new(true), input)),
        [0x1f, 0x8b, 8, ..] => Box::new(Members {
            current: Some(GzDecoder::new(input)),
            rest: |member| member.get_mut().fill_buf(),
            next: |member| Ok(GzDecoder::new(member.into_inner())),
        }),
        // pzstd starts with a frame that decoders skip.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Box::new(Members {
            current: Some(zstd_frame(input)?),
            rest: |frame| frame.get_mut().fill_buf(),
            next: |frame| zstd_frame(frame.finish()),
        }),
        _ => return Ok(None),
    }))
}

fn zstd_frame<R: BufRead>(input: R) -> io::Result<zstd::Decoder<'static, R>> {
    let mut decoder = zstd::Decoder::with_buffer(input)?.single_frame();
    decoder.window_log_max(MAX_WINDOW_LOG)?;
    Ok(decoder)
}

pub(crate) fn is_compressed(start: &[u8]) -> bool {
    !matches!(decompressor(start, io::empty()), Ok(None))
}

/// The name of the format that `start` shows, if the user has to unpack it.
pub(crate) fn unread_packing(start: &[u8]) -> Option<&'static str> {
    let formats = [(&b"BZh"[..], "bzip2"), (b"PK\x03\x04", "zip")];
    formats.into_iter().find_map(|(magic, name)| start.starts_with(magic).then_some(name))
}

/// Unlike the crate's own reader, this gives all that comes before a cut.
struct Xz<R>(XzStream, R);

impl<R: BufRead> Read for Xz<R> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        let Self(stream, input) = self;
        loop {
            let bytes = input.fill_buf()?;
            let is_at_end = bytes.is_empty();
            let step = stream.process(bytes, output, Action::Run)?;
            input.consume(step.bytes_consumed);
            if step.bytes_produced > 0 || output.is_empty() {
                return Ok(step.bytes_produced);
            }
            if is_at_end {
                let last = stream.process(&[], output, Action::Finish);
                let is_whole = last.is_ok_and(|last| last.status == Status::StreamEnd);
                return if is_whole { Ok(0) } else { Err(ErrorKind::UnexpectedEof.into()) };
            }
        }
    }
}

/// Reads each member or frame in turn. Like gzip, it ignores the zeros with which BSD's tar pads its
/// output.
struct Members<D> {
    current: Option<D>,
    /// The start of what follows a member that has ended.
    rest: fn(&mut D) -> io::Result<&[u8]>,
    next: fn(D) -> io::Result<D>,
}

impl<D: Read> Read for Members<D> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.current {
            let len = member.read(output)?;
            if len > 0 || output.is_empty() {
                return Ok(len);
            }
            let has_more = (self.rest)(member)?.first().is_some_and(|&byte| byte != 0);
            self.current = self.current.take().filter(|_| has_more).map(self.next).transpose()?;
        }
        Ok(0)
    }
}
