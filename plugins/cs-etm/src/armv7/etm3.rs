//! The packet formats that only ETMv3 has.

use super::fields::{FieldReader, ParseResult, RESERVED_HEADER};
use super::packet::{CodeAddress, InstructionSet, Isync, PacketBody};
use crate::bits::bit;
use crate::flow::Atoms;

pub(super) fn body(fields: &mut FieldReader<'_>, header: u8) -> ParseResult<PacketBody> {
    match header {
        _ if bit(header, 0) => fields.branch(header),
        0x80.. => p_header(fields, header).map(PacketBody::Atoms),
        0x04 => cycle_count(fields).map(|()| PacketBody::CycleCount),
        0x08 => isync(fields),
        0x70 => cycle_count(fields).and_then(|()| isync(fields)),
        0x7e => Ok(PacketBody::ExceptionEntry),
        _ if fields.config.traces_data() => match data(fields, header)? {
            Some(name) => Ok(PacketBody::Data(name)),
            None => fields.common(header),
        },
        _ => fields.common(header),
    }
}

fn cycle_count(fields: &mut FieldReader<'_>) -> ParseResult<()> {
    fields.cycles = Some(fields.continued(32)?.0 as u32);
    Ok(())
}

fn p_header(fields: &mut FieldReader<'_>, header: u8) -> ParseResult<Atoms> {
    let run = |executed: u8, then_not: bool| {
        Atoms::new((1 << executed) - 1, u32::from(executed) + u32::from(then_not))
    };
    let pair = Atoms::new(u32::from(!bit(header, 3)) | u32::from(!bit(header, 2)) << 1, 2);
    if !fields.config.cycle_accurate() {
        return match header & 0x72 {
            0x02 => Ok(pair),
            _ if bit(header, 1) => Err(RESERVED_HEADER),
            _ => Ok(run(header >> 2 & 0xf, bit(header, 6))),
        };
    }
    let field = header >> 2 & 7;
    let (atoms, cycles) = match header {
        // In ETMv3.0, this is a cycle in which no instruction ran.
        0x80 => (Atoms::NONE, 1),
        _ if header & 0x22 == 0x00 => (run(field, bit(header, 6)), field + (header >> 6 & 1)),
        _ if header & 0x22 == 0x20 => (run(header >> 6 & 1, false), field + 1),
        _ if header & 0x72 == 0x02 => (pair, 1),
        0x92 | 0x96 => (Atoms::one(!bit(header, 2)), 0),
        _ => return Err(RESERVED_HEADER),
    };
    fields.cycles = Some(cycles.into());
    Ok(atoms)
}

fn isync(fields: &mut FieldReader<'_>) -> ParseResult<PacketBody> {
    let context_id = fields.context_id()?;
    let info = fields.byte()?;
    let reason = fields.isync_info(info);
    if fields.config.traces_instructions() {
        let word = fields.little_endian(4)?;
        fields.isync_address(word, info);
        if bit(info, 4) {
            fields.state.address =
                CodeAddress { value: word, set: InstructionSet::Jazelle, is_known: true };
        }
        // That address was of a load or store in progress, and the current one follows.
        if bit(info, 7) {
            let first = fields.byte()?;
            fields.address(first)?;
        }
    }
    let address = fields.config.traces_instructions().then_some(fields.state.address);
    Ok(PacketBody::Isync(Isync { reason, address, security: fields.state.security, context_id }))
}

/// Skips a data packet and gives its name; `None` if `header` starts another kind.
fn data(fields: &mut FieldReader<'_>, header: u8) -> ParseResult<Option<&'static str>> {
    let value_len = [0, 1, 2, 4][usize::from(header >> 2 & 3)];
    let (name, has_address, value_len) = match header {
        0x50 => ("Store failed", false, 0),
        0x62 => ("Data suppressed", false, 0),
        0x6a | 0x7a => ("Value not traced", bit(header, 4), 0),
        0x54 | 0x58 | 0x5c | 0x74 | 0x78 | 0x7c => ("Out-of-order placeholder", bit(header, 5), 0),
        0x20.. if header & 0x93 == 0 => ("Out-of-order data", false, value_len),
        _ if header & 0xd3 == 0x02 => ("Data", bit(header, 5), value_len),
        _ => return Ok(None),
    };
    if has_address && fields.config.traces_data_addresses() {
        fields.continued(32)?;
    }
    fields.little_endian(value_len)?;
    Ok(Some(name))
}
