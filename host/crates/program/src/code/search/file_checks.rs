//! Checks a file against its map record, for a capture that has no build ID for it.

use std::ops::Range;

use hwtrace_capture::BuildId;

use crate::code::{LoadSegment, ObjectFile};

/// The page sizes of arm64.
const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];

/// What is known of a file that has no build ID. A copy of the traced file passes every check.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FileChecks {
    /// The offsets in the file that were mapped as code.
    pub code: Option<Range<u64>>,
    /// Whether the file at the recorded path was modified after the recording.
    pub is_modified: bool,
    /// The IDs that the capture lists for the path, when it does not say which file has which.
    pub build_ids: Vec<BuildId>,
}

impl FileChecks {
    /// Why `image` is not the file that was mapped, if that shows.
    pub(crate) fn mismatch(
        &self,
        image: &ObjectFile,
        is_at_recorded_path: bool,
    ) -> Option<&'static str> {
        if self.is_modified && is_at_recorded_path {
            return Some("it was modified after the recording");
        }
        // A map that starts inside a page is from `perf inject --jit`, and not from a loader.
        let code = self.code.as_ref().filter(|code| code.start.is_multiple_of(PAGE_SIZES[0]))?;
        let fits = PAGE_SIZES.into_iter().any(|page| could_map(image, code, page));
        (!fits).then_some("its segments do not fit the memory map in the capture")
    }
}

/// Whether a loader that uses pages of this size could have mapped `offsets` of `image`.
fn could_map(image: &ObjectFile, offsets: &Range<u64>, page: u64) -> bool {
    let pages = |start: u64, size: u64| {
        let end = start.saturating_add(size).checked_next_multiple_of(page);
        start - start % page..end.unwrap_or(u64::MAX)
    };
    let in_file = |segment: &LoadSegment| pages(segment.offset, segment.file_size);
    let (Some(first), Some(last)) = (image.segments().first(), image.segments().last()) else {
        return false;
    };
    // A loader starts by reserving room for all the segments, with a map of the first.
    let span =
        pages(last.address, last.memory_size).end.wrapping_sub(pages(first.address, 0).start);
    let is_whole = *offsets == (in_file(first).start..in_file(first).start.wrapping_add(span))
        || *offsets == pages(0, image.bytes().len() as u64);
    // `mprotect` can then split a segment's map at any page, or join it to those after it.
    let mut segments =
        image.segments().iter().map(in_file).skip_while(|it| it.end <= offsets.start);
    let is_part = segments.next().is_some_and(|it| {
        it.start <= offsets.start
            && (offsets.end <= it.end || segments.any(|it| it.end == offsets.end))
    });
    (offsets.start | offsets.end).is_multiple_of(page) && (is_whole || is_part)
}
