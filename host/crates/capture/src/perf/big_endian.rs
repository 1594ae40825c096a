//! Turns a perf.data from a big-endian machine into a little-endian one with the same offsets, so
//! that no reader has to ask which it has. The trace bytes stay as the hardware wrote them.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::layout::{self, feature, misc, read_format, record, sample};
use super::{Attr, Attrs, Record};

const FILE_HEADER_SIZE: u64 = size_of::<layout::FileHeader>() as u64;
/// The widths of the fields of `perf_event_attr` before its flags, and after them.
const ATTR_HEAD: &[usize] = &[4, 4, 8, 8, 8, 8];
const ATTR_TAIL: &[usize] = &[4, 4, 8, 8, 8, 8, 4, 4, 8, 4, 2, 2, 4, 4];
/// The widths of the bit fields in the flags of a `perf_branch_entry`.
const BRANCH_FLAGS: &[u32] = &[1, 1, 1, 1, 16, 4, 2, 4, 3];
/// Where `precise_ip` is in an attr's flags, all the others of which are single bits.
const PRECISE_IP: usize = 15;

/// Bytes that are yet to be converted. A method gives `None` when they run out, and the readers
/// report that damage later.
struct ByteSwapper<'b>(&'b mut [u8]);

impl<'b> ByteSwapper<'b> {
    fn skip(&mut self, len: u64) -> Option<&'b mut [u8]> {
        self.0.split_off_mut(..usize::try_from(len).ok()?)
    }

    fn number(&mut self, width: usize) -> Option<u64> {
        let bytes = self.skip(width as u64)?;
        bytes.reverse();
        Some(bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn numbers(&mut self, widths: &[usize]) -> Option<()> {
        widths.iter().try_for_each(|&width| self.number(width).map(drop))
    }

    fn words(&mut self, count: u64) -> Option<()> {
        (0..count).try_for_each(|_| self.numbers(&[8]))
    }

    /// A size of `width` bytes, and as many bytes.
    fn sized(&mut self, width: usize) -> Option<u64> {
        let size = self.number(width)?;
        self.skip(size).map(|_| size)
    }

    /// A count of `width` bytes, and as many items.
    fn list<T>(
        &mut self,
        width: usize,
        mut item: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<()> {
        (0..self.number(width)?).try_for_each(|_| item(self).map(drop))
    }

    /// A word of bit fields, which a big-endian compiler lays out from the top.
    fn bit_fields(&mut self, widths: impl Iterator<Item = u32>) -> Option<()> {
        let bytes: &mut [u8; 8] = self.skip(8)?.try_into().ok()?;
        let (word, mut used, mut converted) = (u64::from_be_bytes(*bytes), 0, 0);
        for width in widths {
            converted |= (word << used >> (64 - width)) << used;
            used += width;
        }
        *bytes = converted.to_le_bytes();
        Some(())
    }

    fn attr(&mut self) -> Option<()> {
        self.numbers(ATTR_HEAD)?;
        self.bit_fields((0..63).map(|field| if field == PRECISE_IP { 2 } else { 1 }))?;
        self.numbers(ATTR_TAIL)?;
        self.words(u64::MAX)
    }

    /// The fields from `TID` to `CPU`, which samples and sample ids share.
    fn origin(&mut self, present: u64) -> Option<()> {
        use sample::{ADDR, CPU, ID, STREAM_ID, TID, TIME};
        let count = |bits: u64| (present & bits).count_ones() as usize;
        self.numbers(&[4; 2][..2 * count(TID)])?;
        self.numbers(&[8; 4][..count(TIME | ADDR | ID | STREAM_ID)])?;
        self.numbers(&[4; 2][..2 * count(CPU)])
    }

    fn sample(&mut self, attr: &layout::EventAttr) -> Option<()> {
        use sample::*;
        let ones = |word: u64, bits: u64| u64::from((word & bits).count_ones());
        let count = |bits| ones(attr.sample_type.get(), bits);
        let registers = |this: &mut Self, mask: u64| match this.number(8)? {
            0 => Some(()),
            _ => this.words(mask.count_ones().into()),
        };
        self.words(count(IDENTIFIER | IP))?;
        self.origin(attr.sample_type.get())?;
        self.words(count(PERIOD))?;
        if count(READ) > 0 {
            use read_format::{GROUP, ID, LOST, TOTAL_TIME_ENABLED, TOTAL_TIME_RUNNING};
            let format = attr.read_format.get();
            let counters = if format & GROUP == 0 { 1 } else { self.number(8)? };
            self.words(ones(format, TOTAL_TIME_ENABLED | TOTAL_TIME_RUNNING))?;
            self.words(counters.saturating_mul(1 + ones(format, ID | LOST)))?;
        }
        if count(CALLCHAIN) > 0 {
            self.list(8, |this| this.words(1))?;
        }
        if count(RAW) > 0 {
            self.sized(4)?;
        }
        if count(BRANCH_STACK) > 0 {
            let (entries, kind) = (self.number(8)?, attr.branch_sample_type.get());
            self.words(ones(kind, BRANCH_HW_INDEX))?;
            for _ in 0..entries {
                self.words(2)?;
                self.bit_fields(BRANCH_FLAGS.iter().copied())?;
            }
            self.words(entries * ones(kind, BRANCH_COUNTERS))?;
        }
        if count(REGS_USER) > 0 {
            registers(self, attr.sample_regs_user.get())?;
        }
        if count(STACK_USER) > 0 && self.sized(8)? > 0 {
            self.words(1)?;
        }
        self.words(count(WEIGHT | WEIGHT_STRUCT).min(1) + count(DATA_SRC | TRANSACTION))?;
        if count(REGS_INTR) > 0 {
            registers(self, attr.sample_regs_intr.get())?;
        }
        // The last of these words is the size of the trace that follows.
        self.words(count(PHYS_ADDR | CGROUP | DATA_PAGE_SIZE | CODE_PAGE_SIZE | AUX))
    }

    /// Converts a feature section, and says whether hwtrace knows its layout.
    fn feature(&mut self, number: u8) -> bool {
        use feature::*;
        let string = |this: &mut Self| this.sized(4).map(drop);
        let _ = match number {
            HOSTNAME | OSRELEASE | VERSION | ARCH | CPUID => string(self),
            NRCPUS => self.numbers(&[4, 4]),
            CMDLINE => self.list(4, string),
            PMU_MAPPINGS => self.list(4, |this| this.number(4).and(string(this))),
            NUMA_TOPOLOGY => self.list(4, |this| this.numbers(&[4, 8, 8]).and(string(this))),
            MEM_TOPOLOGY | AUXTRACE => self.words(u64::MAX),
            EVENT_DESC => self.event_descriptions(),
            BUILD_ID => self.build_ids(),
            _ => return false,
        };
        true
    }

    fn event_descriptions(&mut self) -> Option<()> {
        let (count, attr_size) = (self.number(4)?, self.number(4)?);
        (0..count).try_for_each(|_| {
            ByteSwapper(self.skip(attr_size)?).attr();
            let ids = self.number(4)?;
            self.sized(4)?;
            self.words(ids)
        })
    }

    fn build_ids(&mut self) -> Option<()> {
        loop {
            self.numbers(&[4, 2])?;
            let size = self.number(2)?;
            self.number(4)?;
            self.skip(size.checked_sub(12)?)?;
        }
    }
}

/// Converts a whole record, and adds it to `attrs` if it is one. Returns how many bytes follow it.
fn convert_record(bytes: &mut [u8], attrs: &mut Attrs) -> Option<u64> {
    use record::*;
    let mut header = ByteSwapper(bytes);
    let (kind, flags, _) = (header.number(4)? as u32, header.number(2)? as u16, header.number(2)?);
    // Finding a record's event reads a whole word of it, wherever that is.
    let attr = {
        let mut words = bytes.to_vec();
        ByteSwapper(&mut words).words(u64::MAX);
        let record =
            Record { kind, misc: 0, bytes: &words, payload: &[], offset: 0, was_compressed: false };
        attrs.get(attrs.index_of(&record))
    };
    let present =
        attr.filter(|_| kind < USER_TYPE_START && kind != SAMPLE).map_or(0, Attr::sample_id_type);
    let (header, rest) = bytes.split_at_mut(8);
    let (body, id) = rest.split_at_mut(rest.len().checked_sub(8 * present.count_ones() as usize)?);
    let (mut body, mut id) = (ByteSwapper(body), ByteSwapper(id));
    id.origin(present)?;
    id.words(u64::MAX);
    match kind {
        SAMPLE => body.sample(&attr?.fields),
        MMAP => body.numbers(&[4, 4, 8, 8, 8]),
        MMAP2 if flags & misc::MMAP_BUILD_ID == 0 => {
            body.numbers(&[4, 4, 8, 8, 8, 4, 4, 8, 8, 4, 4])
        }
        MMAP2 => body.numbers(&[4, 4, 8, 8, 8]).and(body.skip(24)).and(body.numbers(&[4, 4])),
        COMM | ITRACE_START | SWITCH_CPU_WIDE => body.numbers(&[4, 4]),
        FORK | EXIT => body.numbers(&[4, 4, 4, 4, 8]),
        READ | NAMESPACES => body.numbers(&[4, 4]).and(body.words(u64::MAX)),
        KSYMBOL => body.numbers(&[8, 4, 2, 2]),
        BPF_EVENT => body.numbers(&[2, 2, 4]),
        TEXT_POKE => body.numbers(&[8, 2, 2]),
        CGROUP => body.words(1),
        BUILD_ID => body.numbers(&[4]),
        EVENT_UPDATE => body.words(2),
        TIME_CONV => body.words(5),
        AUXTRACE_INFO => body.numbers(&[4, 4]).and(body.words(u64::MAX)),
        AUXTRACE => return body.number(8).inspect(|_| _ = body.numbers(&[8, 8, 4, 4, 4])),
        TRACING_DATA => return body.number(4),
        ATTR => {
            let size = u32::from_be_bytes(*body.0.get(4..)?.first_chunk()?);
            let attr = body.skip(size.into())?;
            ByteSwapper(attr).attr();
            attrs.push(Attr::new(attr, std::iter::from_fn(|| body.number(8)).collect()));
            None
        }
        FEATURE if body.number(8).is_some_and(|it| body.feature(it.min(255) as u8)) => None,
        ..USER_TYPE_START | ID_INDEX | FINISHED_ROUND | FINISHED_INIT => body.words(u64::MAX),
        // All readers skip this obsolete kind, so `inject` passes on nothing that is unconverted.
        _ => return header.first_chunk_mut().map(|it| *it = EVENT_TYPE.to_le_bytes()).and(None),
    };
    None
}

/// Rewrites `copy`, which holds the same bytes as the big-endian `original`.
pub(crate) fn convert(original: &[u8], copy: &File) -> io::Result<()> {
    let mut converter = FileConverter { original, copy, attrs: Attrs::default() };
    let mut words = [0; 9];
    converter.edit(0..16, |it| words[..2].fill_with(|| it.number(8).unwrap_or(0)))?;
    if words[1] == layout::PIPE_HEADER_SIZE {
        return converter.records(layout::PIPE_HEADER_SIZE..u64::MAX);
    }
    converter.edit(16..72, |it| words[2..].fill_with(|| it.number(8).unwrap_or(0)))?;
    let [_, _, attr_size, attrs, attrs_size, data, data_size, ..] = words;
    converter.attrs(section(attrs, attrs_size), attr_size)?;
    // The size is 0 if the recorder was killed, and the records then run to the end.
    let data = section(data, if data_size == 0 { u64::MAX } else { data_size });
    converter.records(data.clone())?;
    converter.features(data.end)
}

fn section(offset: u64, size: u64) -> Range<u64> {
    offset..offset.saturating_add(size)
}

struct FileConverter<'f> {
    original: &'f [u8],
    copy: &'f File,
    attrs: Attrs,
}

impl<'f> FileConverter<'f> {
    /// As much of `range` as the file has.
    fn part(&self, range: &Range<u64>) -> &'f [u8] {
        let rest = self.original.get(range.start as usize..).unwrap_or_default();
        &rest[..rest.len().min((range.end - range.start) as usize)]
    }

    fn edit<T>(
        &self,
        range: Range<u64>,
        edit: impl FnOnce(&mut ByteSwapper<'_>) -> T,
    ) -> io::Result<T> {
        let mut bytes = self.part(&range).to_vec();
        let result = edit(&mut ByteSwapper(&mut bytes));
        self.copy.write_all_at(&bytes, range.start).map(|()| result)
    }

    fn attrs(&mut self, table: Range<u64>, size: u64) -> io::Result<()> {
        let entry = |table: &mut ByteSwapper<'_>| {
            let attr = table.skip(size.checked_sub(16)?)?;
            ByteSwapper(attr).attr();
            Some((attr.to_vec(), section(table.number(8)?, table.number(8)?)))
        };
        // Lists of ids do not overlap, so together they fit in the file.
        let mut room = self.original.len();
        for (attr, ids) in
            self.edit(table, |it| Vec::from_iter(std::iter::from_fn(|| entry(it))))?
        {
            let Some(left) = room.checked_sub(self.part(&ids).len()) else { break };
            room = left;
            let ids = self.edit(ids, |it| std::iter::from_fn(|| it.number(8)).collect())?;
            self.attrs.push(Attr::new(&attr, ids));
        }
        Ok(())
    }

    fn records(&mut self, data: Range<u64>) -> io::Result<()> {
        let (mut rest, mut out, mut bytes) =
            (self.part(&data), BufWriter::new(self.copy), Vec::new());
        out.seek(SeekFrom::Start(data.start.min(self.original.len() as u64)))?;
        while let Some(&[a, b, c, d, _, _, high, low]) = rest.first_chunk()
            && let size @ 8.. = u16::from_be_bytes([high, low]).into()
            && let Some(record) = rest.split_off(..size)
        {
            if let record::COMPRESSED | record::COMPRESSED2 = u32::from_be_bytes([a, b, c, d]) {
                return Err(io::Error::other("its records are compressed; record it without -z"));
            }
            record.clone_into(&mut bytes);
            let payload = convert_record(&mut bytes, &mut self.attrs).unwrap_or(0) as usize;
            out.write_all(&bytes)?;
            if let Some(payload @ [_, ..]) = rest.split_off(..payload.min(rest.len())) {
                out.seek(SeekFrom::Current(payload.len() as i64))?;
            }
        }
        out.flush()
    }

    /// Converts the sections whose table is at `start`, and drops those that hwtrace does not know.
    fn features(&self, start: u64) -> io::Result<()> {
        let place = FILE_HEADER_SIZE - 32..FILE_HEADER_SIZE;
        let Ok(bitmap) = <[u8; 32]>::try_from(self.part(&place)) else { return Ok(()) };
        // The bitmap is made of the recorder's `long`s, and perf's lowest bits are always in use.
        let long = if bitmap[3] != 0 && bitmap[7] == 0 { 4 } else { 8 };
        let is_set = |it: &u8| bitmap[usize::from(it / 8) ^ (long - 1)] >> (it % 8) & 1 != 0;
        let entries = self.part(&(start..u64::MAX)).as_chunks().0.as_chunks().0;
        let (mut kept, mut table) = ([0_u8; 32], Vec::new());
        for (number, entry) in (0..=u8::MAX).filter(is_set).zip(entries) {
            let [offset, size] = entry.map(u64::from_be_bytes);
            if self.edit(section(offset, size), |it| it.feature(number))? {
                kept[usize::from(number / 8)] |= 1 << (number % 8);
                table.extend([offset, size].map(u64::to_le_bytes).concat());
            }
        }
        self.copy.write_all_at(&table, start)?;
        self.copy.write_all_at(&kept, place.start)
    }
}
