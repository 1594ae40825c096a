//! The packet listing, in the format of `perf report -D`.

use std::fmt::{self, Write};
use std::ops::Range;

use hwtrace_plugin_api::{PacketWriter, Sink};

use crate::event;
use crate::models::Model;
use crate::operation::{CallReturn, Class, Operation, Subclass, flag};
use crate::packet::{AddressPayload, MAX_LEN, PacketKind, SpePacket, address, counter, word};

pub struct SpeLister {
    writer: PacketWriter,
    batch_len: usize,
}

impl SpeLister {
    pub fn new(batch_len: usize) -> Self {
        Self { writer: PacketWriter::default(), batch_len }
    }

    pub fn list(
        &mut self,
        sink: &mut Sink<'_>,
        chunk: usize,
        data: &[u8],
        range: Range<usize>,
        model: &Model,
    ) {
        let mut at = range.start;
        while at < range.end {
            let packet = SpePacket::at(data, at);
            let len = match packet.kind {
                PacketKind::Padding | PacketKind::Alignment => {
                    let more = data[at..].iter().take(MAX_LEN).skip(packet.len);
                    packet.len + more.take_while(|&&byte| byte == 0).count()
                }
                PacketKind::Truncated => 1,
                _ => packet.len,
            };
            let bytes = &data[at..at + len];
            let payload = word(data, at + packet.header_len()) & packet.payload_mask();
            self.writer.push(at, bytes, |text| {
                describe(text, packet.kind, bytes[0], payload, model)
                    .expect("a String takes any text");
            });
            if self.writer.pending() >= self.batch_len {
                self.writer.flush(sink, chunk);
            }
            at += len;
        }
        self.writer.flush(sink, chunk);
    }
}

fn describe(
    text: &mut String,
    kind: PacketKind,
    header: u8,
    payload: u64,
    model: &Model,
) -> fmt::Result {
    match kind {
        PacketKind::Padding | PacketKind::Alignment => text.write_str("PAD"),
        PacketKind::End => text.write_str("END"),
        PacketKind::Bad | PacketKind::Truncated => text.write_str("Bad packet!"),
        PacketKind::Timestamp => write!(text, "TS {}", payload.cast_signed()),
        PacketKind::DataSource => write!(text, "DATA-SOURCE {}", payload.cast_signed()),
        PacketKind::Context(index) => write!(text, "CONTEXT {payload:#x} el{}", index + 1),
        PacketKind::Events => describe_events(text, payload, model),
        PacketKind::Operation => describe_operation(text, header, payload),
        PacketKind::Address(index) => describe_address(text, index, AddressPayload(payload)),
        PacketKind::Counter(index) => {
            let name = match index {
                counter::TOTAL => "TOT",
                counter::ISSUE => "ISSUE",
                counter::TRANSLATION => "XLAT",
                _ => "",
            };
            write!(text, "LAT {payload} {name}")
        }
    }
}

fn describe_address(text: &mut String, index: u8, payload: AddressPayload) -> fmt::Result {
    let (bits, ns) = (payload.low_bits(), u8::from(payload.non_secure()));
    let name = match index {
        address::PC => "PC",
        address::TARGET => "TGT",
        address::PREVIOUS_TARGET => "PBT",
        address::VIRTUAL => return write!(text, "VA {:#x}", payload.0),
        address::PHYSICAL => {
            let (checked, tag) = (u8::from(payload.checked()), payload.physical_tag());
            return write!(text, "PA {bits:#x} ns={ns} ch={checked} pat={tag:x}");
        }
        _ => return write!(text, "ADDR {:#x} ({index})", payload.0),
    };
    write!(text, "{name} {bits:#x} el{} ns={ns}", payload.exception_level())
}

fn describe_events(text: &mut String, mut events: u64, model: &Model) -> fmt::Result {
    text.push_str("EV");
    let own = model.events.iter().map(|(&bit, name)| (bit, name.as_str()));
    for (bit, name) in event::NAMES.iter().copied().chain(own) {
        if events >> bit & 1 == 1 {
            text.extend([" ", name]);
            events &= !(1 << bit);
        }
    }
    let mut separator = " IMPDEF:";
    while events != 0 {
        write!(text, "{separator}{}", events.trailing_zeros())?;
        (separator, events) = (",", events & (events - 1));
    }
    Ok(())
}

fn describe_operation(text: &mut String, header: u8, payload: u64) -> fmt::Result {
    let operation = Operation::of(payload << 8 | u64::from(header));
    let bits = operation.vector_bits;
    match (operation.class, operation.subclass) {
        (Class::Branch, _) => text.push('B'),
        (Class::Other, Some(Subclass::Sve)) => write!(text, "SVE-OTHER EVLEN {bits}")?,
        (Class::Other, Some(Subclass::Sme)) => write!(text, "SME-OTHER ETS {bits}")?,
        (Class::Other, Some(_)) => text.push_str("OTHER"),
        (Class::Other | Class::Reserved, _) => {
            write!(text, "OP-TYPE {payload:#x} ({})", header & 3)?
        }
        (class, subclass) => {
            text.push_str(if class == Class::Load { "LD" } else { "ST" });
            match subclass {
                Some(Subclass::Extended) | None => {}
                Some(Subclass::Sve) => write!(text, " SVE-SME-REG EVLEN {bits}")?,
                Some(subclass) => text.extend([" ", subclass.name()]),
            }
        }
    }
    let branch = operation.class == Class::Branch;
    let flags = [
        (flag::ATOMIC, " AT"),
        (flag::EXCLUSIVE, " EXCL"),
        (flag::ACQUIRE_RELEASE, " AR"),
        (flag::ADVANCED_SIMD, " ASE"),
        (flag::FLOATING_POINT, " FP"),
        (flag::PREDICATED, " PRED"),
        (flag::GATHER_SCATTER, " SG"),
        (flag::COMMON, " COMM"),
        (flag::CONDITIONAL, if branch { " COND" } else { " COND-SELECT" }),
        (flag::INDIRECT, " IND"),
        (flag::GUARDED, " GCS"),
    ];
    text.extend(flags.iter().filter(|(flag, _)| operation.has(*flag)).map(|(_, name)| *name));
    text.write_str(match (operation.link, operation.subclass) {
        (Some(CallReturn::Call), _) => " CR-BL",
        (Some(CallReturn::Return), _) => " CR-RET",
        (Some(CallReturn::Neither), _) => " CR-NON-BL-RET",
        (_, Some(Subclass::Other)) if !operation.has(flag::CONDITIONAL) => " INSN-OTHER",
        _ => "",
    })
}
