//! The fields of each kind of record that matters to a trace, other than a sample.

use super::cursor::{ByteCursor, ReadResult};
use super::layout::{self, misc, record};
use super::{Attrs, BuildIdEntry, Record, SampleId};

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

impl<'a> Record<'a> {
    /// The body and sample id of any record but a `SAMPLE`.
    #[inline]
    pub fn parse(&self, attrs: &Attrs) -> ReadResult<(Body<'a>, SampleId)> {
        let mut body = self.body();
        let has_sample_id = self.kind < record::USER_TYPE_START && self.kind != record::SAMPLE;
        let sample_id = match has_sample_id.then(|| attrs.get(attrs.index_of(self))).flatten() {
            Some(attr) => SampleId::split_from(&mut body, attr)?,
            None => SampleId::default(),
        };
        Ok((self.parse_body(body)?, sample_id))
    }

    #[inline]
    fn parse_body(&self, mut body: ByteCursor<'a>) -> ReadResult<Body<'a>> {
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

    fn parse_mmap(&self, mut body: ByteCursor<'a>) -> ReadResult<Body<'a>> {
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
