//! Feeds all the bytes of one source to the parser of its protocol.

use std::fmt::Display;

use super::itm::ItmParser;
use super::parser::{LOOKAHEAD_BYTES, SoftwareParser, SoftwareSink};
use super::stm::StmParser;
use crate::config::SoftwareProtocol;
use crate::stream::{Fragment, OffsetMap, REFILL_BYTES};

/// A sink that needs to know where in the capture the stream's bytes are.
pub trait SourceSink<'a>: SoftwareSink {
    fn offsets(&mut self) -> &mut OffsetMap<'a>;

    /// A position that the parser has passed, and that the sink has yet to look up.
    fn oldest_position(&self) -> Option<u64> {
        None
    }
}

/// Parses a source's `fragments`, which are all that it has, in order.
pub fn read_source<'a>(
    protocol: SoftwareProtocol,
    fragments: impl Iterator<Item = Fragment<'a>>,
    sink: &mut impl SourceSink<'a>,
) {
    match protocol {
        SoftwareProtocol::Itm => read(ItmParser::default(), fragments, sink),
        SoftwareProtocol::Stm => read(StmParser::default(), fragments, sink),
    }
}

fn read<'a>(
    mut parser: impl SoftwareParser,
    fragments: impl Iterator<Item = Fragment<'a>>,
    sink: &mut impl SourceSink<'a>,
) {
    let (mut bytes, mut base) = (Vec::new(), 0);
    for fragment in fragments {
        sink.offsets().push(base + bytes.len() as u64, fragment.clone());
        for piece in fragment.bytes().chunks(REFILL_BYTES) {
            bytes.extend_from_slice(piece);
            let done =
                parser.parse(base, &bytes, bytes.len().saturating_sub(LOOKAHEAD_BYTES), sink);
            bytes.drain(..done);
            base += done as u64;
        }
        if fragment.next().is_none() {
            std::mem::take(&mut parser).parse(base, &bytes, bytes.len(), sink);
            sink.finish();
            base += bytes.len() as u64;
            bytes.clear();
        }
        let oldest = sink.oldest_position().unwrap_or(base);
        sink.offsets().forget_before(oldest);
    }
}

/// How many of `bytes` are packets of `protocol`.
pub fn explained_bytes(protocol: SoftwareProtocol, bytes: &[u8]) -> usize {
    #[derive(Default)]
    struct Coverage {
        len: u64,
        end: u64,
    }

    impl SoftwareSink for Coverage {
        // Two STM packets can share a byte.
        fn packet(&mut self, position: u64, bytes: &[u8], _: &impl Display) {
            let end = position + bytes.len() as u64;
            (self.len, self.end) = (self.len + end - position.max(self.end), end);
        }
    }

    let mut coverage = Coverage::default();
    match protocol {
        SoftwareProtocol::Itm => ItmParser::default().parse(0, bytes, bytes.len(), &mut coverage),
        SoftwareProtocol::Stm => StmParser::default().parse(0, bytes, bytes.len(), &mut coverage),
    };
    coverage.len as usize
}
