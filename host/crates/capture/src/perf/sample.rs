//! `PERF_RECORD_SAMPLE`, and the sample id that ends the kernel's other records.

use zerocopy::little_endian::U64;

use super::cursor::{ByteCursor, Malformed, ReadResult};
use super::layout::{BranchEntry, Thread, read_format, sample};
use super::{Attr, Attrs, Record};

/// Where and when a record was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SampleId {
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub time: Option<u64>,
    pub id: Option<u64>,
    pub stream_id: Option<u64>,
    pub cpu: Option<u32>,
}

/// A sample, with the fields that its event's `sample_type` asks for.
#[derive(Clone, Copy, Debug, Default)]
pub struct SampleRecord<'a> {
    pub origin: SampleId,
    pub ip: Option<u64>,
    pub addr: Option<u64>,
    pub period: Option<u64>,
    /// Laid out by the event's `read_format`, less the count of a group.
    pub read: Option<&'a [U64]>,
    pub callchain: Option<&'a [U64]>,
    pub raw: Option<&'a [u8]>,
    pub branch_stack: Option<BranchStack<'a>>,
    pub regs_user: Option<Registers<'a>>,
    pub stack_user: Option<&'a [u8]>,
    /// `PERF_SAMPLE_WEIGHT`, or the three fields of `PERF_SAMPLE_WEIGHT_STRUCT` as one word.
    pub weight: Option<u64>,
    pub data_src: Option<u64>,
    pub transaction: Option<u64>,
    pub regs_intr: Option<Registers<'a>>,
    pub phys_addr: Option<u64>,
    pub cgroup: Option<u64>,
    pub data_page_size: Option<u64>,
    pub code_page_size: Option<u64>,
    pub aux: Option<&'a [u8]>,
}

#[derive(Clone, Copy, Debug)]
pub struct BranchStack<'a> {
    pub hw_idx: Option<u64>,
    /// Newest first.
    pub entries: &'a [BranchEntry],
    pub counters: &'a [U64],
}

#[derive(Clone, Copy, Debug)]
pub struct Registers<'a> {
    pub abi: u64,
    /// One for each bit of the event's register mask; none if `abi` is 0.
    pub values: &'a [U64],
}

/// Reads the optional fields of a sample in order. `present` is a mask of `PERF_SAMPLE_*` bits.
struct SampleFieldReader<'a> {
    cursor: ByteCursor<'a>,
    present: u64,
}

impl<'a> SampleFieldReader<'a> {
    #[inline]
    fn get<T>(
        &mut self,
        bit: u64,
        read: impl FnOnce(&mut ByteCursor<'a>) -> ReadResult<T>,
    ) -> ReadResult<Option<T>> {
        (self.present & bit != 0).then(|| read(&mut self.cursor)).transpose()
    }

    #[inline]
    fn word(&mut self, bit: u64, field: &'static str) -> ReadResult<Option<u64>> {
        self.get(bit, |cursor| cursor.u64(field))
    }

    /// Reads the fields that samples and sample ids share, and `addr`, which lies among them in a
    /// sample.
    #[inline]
    fn origin(&mut self) -> ReadResult<(SampleId, Option<u64>)> {
        let thread = self.get(sample::TID, |cursor| cursor.read::<Thread>("sample.tid"))?;
        let time = self.word(sample::TIME, "sample.time")?;
        let addr = self.word(sample::ADDR, "sample.addr")?;
        let origin = SampleId {
            pid: thread.map(|thread| thread.pid.get()),
            tid: thread.map(|thread| thread.tid.get()),
            time,
            id: self.word(sample::ID, "sample.id")?,
            stream_id: self.word(sample::STREAM_ID, "sample.stream_id")?,
            cpu: self.word(sample::CPU, "sample.cpu")?.map(|word| word as u32),
        };
        Ok((origin, addr))
    }
}

impl SampleId {
    /// Takes the sample id off the end of `body`.
    #[inline]
    pub(super) fn split_from(body: &mut ByteCursor<'_>, attr: &Attr) -> ReadResult<Self> {
        let present = attr.sample_id_type();
        let mut fields = SampleFieldReader { cursor: *body, present };
        let body_len = body.rest.len().saturating_sub(8 * present.count_ones() as usize);
        *body = fields.cursor.part(body_len as u64, "sample_id")?;
        let (origin, _) = fields.origin()?;
        let identifier = fields.word(sample::IDENTIFIER, "sample.identifier")?;
        Ok(Self { id: identifier.or(origin.id), ..origin })
    }
}

impl<'a> Record<'a> {
    /// The fields of a `SAMPLE` record.
    pub fn sample(&self, attrs: &Attrs) -> ReadResult<SampleRecord<'a>> {
        let unknown = Malformed::impossible("sample.id", self.offset);
        SampleRecord::parse(self.body(), attrs.get(attrs.index_of(self)).ok_or(unknown)?)
    }
}

impl<'a> SampleRecord<'a> {
    fn parse(cursor: ByteCursor<'a>, attr: &Attr) -> ReadResult<Self> {
        let mut fields = SampleFieldReader { cursor, present: attr.sample_type() };
        let attr = &attr.fields;
        let identifier = fields.word(sample::IDENTIFIER, "sample.identifier")?;
        let ip = fields.word(sample::IP, "sample.ip")?;
        let (origin, addr) = fields.origin()?;
        Ok(Self {
            origin: SampleId { id: identifier.or(origin.id), ..origin },
            ip,
            addr,
            period: fields.word(sample::PERIOD, "sample.period")?,
            read: fields.get(sample::READ, |c| counter_values(c, attr.read_format.get()))?,
            callchain: fields.get(sample::CALLCHAIN, |c| {
                let count = c.u64("sample.callchain.nr")?;
                c.array(count, "sample.callchain")
            })?,
            raw: fields.get(sample::RAW, |c| {
                let size = c.u32("sample.raw.size")?;
                c.bytes(size.into(), "sample.raw")
            })?,
            branch_stack: fields
                .get(sample::BRANCH_STACK, |c| branch_stack(c, attr.branch_sample_type.get()))?,
            regs_user: fields
                .get(sample::REGS_USER, |c| registers(c, attr.sample_regs_user.get()))?,
            stack_user: fields.get(sample::STACK_USER, user_stack)?,
            weight: fields.word(sample::WEIGHT | sample::WEIGHT_STRUCT, "sample.weight")?,
            data_src: fields.word(sample::DATA_SRC, "sample.data_src")?,
            transaction: fields.word(sample::TRANSACTION, "sample.transaction")?,
            regs_intr: fields
                .get(sample::REGS_INTR, |c| registers(c, attr.sample_regs_intr.get()))?,
            phys_addr: fields.word(sample::PHYS_ADDR, "sample.phys_addr")?,
            cgroup: fields.word(sample::CGROUP, "sample.cgroup")?,
            data_page_size: fields.word(sample::DATA_PAGE_SIZE, "sample.data_page_size")?,
            code_page_size: fields.word(sample::CODE_PAGE_SIZE, "sample.code_page_size")?,
            aux: fields.get(sample::AUX, |c| {
                let size = c.u64("sample.aux.size")?;
                c.bytes(size, "sample.aux")
            })?,
        })
    }
}

fn counter_values<'a>(cursor: &mut ByteCursor<'a>, format: u64) -> ReadResult<&'a [U64]> {
    use read_format::{GROUP, ID, LOST, TOTAL_TIME_ENABLED, TOTAL_TIME_RUNNING};
    let words = |bits: u64| u64::from((format & bits).count_ones());
    let counters = if format & GROUP == 0 { 1 } else { cursor.u64("sample.read.nr")? };
    let values = counters.saturating_mul(1 + words(ID | LOST));
    let times = words(TOTAL_TIME_ENABLED | TOTAL_TIME_RUNNING);
    cursor.array(values.saturating_add(times), "sample.read")
}

fn branch_stack<'a>(cursor: &mut ByteCursor<'a>, branch_type: u64) -> ReadResult<BranchStack<'a>> {
    let has = |bit| branch_type & bit != 0;
    let count = cursor.u64("sample.branch_stack.nr")?;
    let counters = if has(sample::BRANCH_COUNTERS) { count } else { 0 };
    Ok(BranchStack {
        hw_idx: has(sample::BRANCH_HW_INDEX).then(|| cursor.u64("sample.hw_idx")).transpose()?,
        entries: cursor.array(count, "sample.branch_stack")?,
        counters: cursor.array(counters, "sample.branch_stack.counters")?,
    })
}

fn registers<'a>(cursor: &mut ByteCursor<'a>, mask: u64) -> ReadResult<Registers<'a>> {
    let abi = cursor.u64("sample.regs.abi")?;
    let count = if abi == 0 { 0 } else { mask.count_ones() };
    Ok(Registers { abi, values: cursor.array(count.into(), "sample.regs")? })
}

fn user_stack<'a>(cursor: &mut ByteCursor<'a>) -> ReadResult<&'a [u8]> {
    let size = cursor.u64("sample.stack_user.size")?;
    let mut stack = cursor.part(size, "sample.stack_user")?;
    let used = if size == 0 { 0 } else { cursor.u64("sample.stack_user.dyn_size")? };
    stack.bytes(used, "sample.stack_user")
}
