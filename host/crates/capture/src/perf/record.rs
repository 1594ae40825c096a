//! One record, and what its body means.

use hwtrace_plugin_api::Mode;

use super::cursor::{Cursor, Malformed, Parsed};
use super::layout::{self, EventHeader, misc, record};
use super::{Attrs, BuildIdEntry, Sample, SampleId};

const HEADER_SIZE: usize = size_of::<EventHeader>();

/// A record as the file has it.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// One of [`layout::record`].
    pub kind: u32,
    pub misc: u16,
    /// The whole record, with its header.
    pub bytes: &'a [u8],
    /// What follows an `AUXTRACE` or `TRACING_DATA` record, as far as the file goes.
    pub payload: &'a [u8],
    /// Where the record starts in the file; if it was compressed, where its container does.
    pub offset: u64,
    pub was_compressed: bool,
}

/// The meaning of a record, for the kinds that matter to a trace.
#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    /// `MMAP` and `MMAP2`. Only the second has `prot`, and a build ID or else an inode.
    Mmap {
        map: &'a layout::Mmap,
        prot: Option<u32>,
        build_id: &'a [u8],
        inode: Option<&'a layout::Inode>,
        filename: &'a [u8],
    },
    Comm {
        thread: &'a layout::Thread,
        comm: &'a [u8],
    },
    Fork(&'a layout::Fork),
    Exit(&'a layout::Fork),
    /// `SWITCH`, and `SWITCH_CPU_WIDE`, which names the thread on the other side of the switch.
    Switch {
        next_prev: Option<&'a layout::Thread>,
    },
    ItraceStart(&'a layout::Thread),
    Aux(&'a layout::Aux),
    AuxOutputHwId(u64),
    Auxtrace(&'a layout::Auxtrace),
    AuxtraceInfo {
        kind: u32,
        private: &'a [u8],
    },
    Ksymbol {
        symbol: &'a layout::Ksymbol,
        name: &'a [u8],
    },
    TextPoke {
        addr: u64,
        old: &'a [u8],
        new: &'a [u8],
    },
    TimeConv(&'a layout::TimeConv, Option<&'a layout::TimeConvShort>),
    IdIndex(&'a [layout::IdIndexEntry]),
    BuildId(BuildIdEntry<'a>),
    /// How many records the kernel had no room for.
    Lost(u64),
    Other,
}

/// What perf calls a kind of record.
pub fn record_name(kind: u32) -> Option<&'static str> {
    record::NAMES.iter().find(|(number, _)| *number == kind).map(|(_, name)| *name)
}

impl<'a> Record<'a> {
    /// Reads a record without its payload. After an error, `cursor` has not moved.
    #[inline]
    pub(super) fn read(cursor: &mut Cursor<'a>) -> Parsed<Self> {
        let offset = cursor.offset;
        let header: &EventHeader = { *cursor }.read("a record's header")?;
        let (kind, mut misc) = (header.kind.get(), header.misc.get());
        let mut size = u64::from(header.size.get());
        if record::SIMPLEPERF_TYPES.contains(&kind) {
            size |= u64::from(std::mem::take(&mut misc)) << 16;
        } else if !record::PERF_TYPES.contains(&kind) {
            return Err(Malformed::impossible("a record's type", offset));
        }
        if size < HEADER_SIZE as u64 {
            return Err(Malformed::impossible("a record's size", offset));
        }
        let bytes = cursor.bytes(size, "a record")?;
        Ok(Self { kind, misc, bytes, payload: &[], offset, was_compressed: false })
    }

    pub(super) fn body(&self) -> Cursor<'a> {
        Cursor::new(&self.bytes[HEADER_SIZE..], self.offset + HEADER_SIZE as u64)
    }

    /// How many bytes follow the record without counting towards its size.
    pub(super) fn payload_size(&self) -> Parsed<u64> {
        match self.kind {
            record::AUXTRACE => self.body().u64("auxtrace.size"),
            record::TRACING_DATA => self.body().u32("tracing_data.size").map(u64::from),
            _ => Ok(0),
        }
    }

    pub fn has(&self, misc_bit: u16) -> bool {
        self.misc & misc_bit != 0
    }

    pub fn mode(&self) -> Mode {
        Mode((self.misc & misc::CPUMODE_MASK).into())
    }

    /// The fields of a `SAMPLE` record.
    pub fn sample(&self, attrs: &Attrs) -> Parsed<Sample<'a>> {
        let attr = attrs.get(attrs.index_of(self));
        Sample::parse(self.body(), attr.ok_or(Malformed::impossible("sample.id", self.offset))?)
    }

    /// The body and sample id of any record but a `SAMPLE`.
    #[inline]
    pub fn parse(&self, attrs: &Attrs) -> Parsed<(Body<'a>, SampleId)> {
        let mut body = self.body();
        let has_sample_id = self.kind < record::USER_TYPE_START && self.kind != record::SAMPLE;
        let sample_id = match has_sample_id.then(|| attrs.get(attrs.index_of(self))).flatten() {
            Some(attr) => SampleId::split_from(&mut body, attr)?,
            None => SampleId::default(),
        };
        Ok((self.parse_body(body)?, sample_id))
    }

    #[inline]
    fn parse_body(&self, mut body: Cursor<'a>) -> Parsed<Body<'a>> {
        Ok(match self.kind {
            record::MMAP | record::MMAP2 => self.parse_mmap(body)?,
            record::COMM => Body::Comm { thread: body.read("comm.tid")?, comm: body.c_string() },
            record::FORK => Body::Fork(body.read("fork")?),
            record::EXIT => Body::Exit(body.read("exit")?),
            record::SWITCH => Body::Switch { next_prev: None },
            record::SWITCH_CPU_WIDE => {
                Body::Switch { next_prev: Some(body.read("switch.next_prev_tid")?) }
            }
            record::ITRACE_START => Body::ItraceStart(body.read("itrace_start.tid")?),
            record::AUX => Body::Aux(body.read("aux")?),
            record::AUX_OUTPUT_HW_ID => Body::AuxOutputHwId(body.u64("aux_output_hw_id.hw_id")?),
            record::AUXTRACE => Body::Auxtrace(body.read("auxtrace")?),
            record::AUXTRACE_INFO => Body::AuxtraceInfo {
                kind: body.u64("auxtrace_info.type")? as u32,
                private: body.rest,
            },
            record::KSYMBOL => {
                Body::Ksymbol { symbol: body.read("ksymbol")?, name: body.c_string() }
            }
            record::TEXT_POKE => {
                let poke: &layout::TextPoke = body.read("text_poke")?;
                Body::TextPoke {
                    addr: poke.addr.get(),
                    old: body.bytes(poke.old_len.get().into(), "text_poke.bytes")?,
                    new: body.bytes(poke.new_len.get().into(), "text_poke.bytes")?,
                }
            }
            record::TIME_CONV => {
                Body::TimeConv(body.read("time_conv")?, body.read("time_conv.time_cycles").ok())
            }
            record::ID_INDEX => {
                let count = body.u64("id_index.nr")?;
                Body::IdIndex(body.array(count, "id_index.entries")?)
            }
            record::BUILD_ID => Body::BuildId(BuildIdEntry::parse(self)?),
            record::LOST => {
                body.u64("lost.id")?;
                Body::Lost(body.u64("lost.lost")?)
            }
            _ => Body::Other,
        })
    }

    fn parse_mmap(&self, mut body: Cursor<'a>) -> Parsed<Body<'a>> {
        let map = body.read("mmap")?;
        let more: Option<&layout::Mmap2> =
            (self.kind == record::MMAP2).then(|| body.read("mmap2")).transpose()?;
        let build_id = more.filter(|_| self.has(misc::MMAP_BUILD_ID)).map_or(&[][..], |more| {
            let [size, _, _, _, id @ ..] = &more.identity;
            &id[..id.len().min((*size).into())]
        });
        let prot = more.map(|more| more.prot.get());
        let inode = more.filter(|_| !self.has(misc::MMAP_BUILD_ID));
        let inode = inode.map(|more| zerocopy::transmute_ref!(&more.identity));
        Ok(Body::Mmap { map, prot, build_id, inode, filename: body.c_string() })
    }
}
