//! The packet formats that only PTM has.

use super::fields::{AddressEnd, FieldReader, ParseResult};
use super::packet::{Isync, IsyncReason, PacketBody};
use crate::bits::bit;
use crate::flow::Atoms;

pub(super) fn body(fields: &mut FieldReader<'_>, header: u8) -> ParseResult<PacketBody> {
    let body = match header {
        _ if bit(header, 0) => fields.branch(header)?,
        0x80.. => PacketBody::Atoms(atoms(fields, header)?),
        0x08 => isync(fields)?,
        0x72 => waypoint_update(fields)?,
        _ => fields.common(header)?,
    };
    if matches!(body, PacketBody::Branch(..) | PacketBody::Timestamp(_)) {
        optional_cycle_count(fields)?;
    }
    Ok(body)
}

fn optional_cycle_count(fields: &mut FieldReader<'_>) -> ParseResult<()> {
    if fields.config.cycle_accurate() {
        let first = fields.byte()?;
        cycle_count(fields, first)?;
    }
    Ok(())
}

fn cycle_count(fields: &mut FieldReader<'_>, first: u8) -> ParseResult<()> {
    let high = if bit(first, 6) { fields.continued(28)?.0 as u32 } else { 0 };
    fields.cycles = Some(high << 4 | u32::from(first >> 2 & 0xf));
    Ok(())
}

fn atoms(fields: &mut FieldReader<'_>, header: u8) -> ParseResult<Atoms> {
    let count = if fields.config.cycle_accurate() {
        cycle_count(fields, header)?;
        1
    } else {
        // A marker bit lies above the atoms.
        (header & 0x7f | 0x04).ilog2() - 1
    };
    // The newest atom is in bit 1, and a set bit is N.
    let executed = (!header >> 1).reverse_bits() >> (8 - count);
    Ok(Atoms::new(executed.into(), count))
}

fn isync(fields: &mut FieldReader<'_>) -> ParseResult<PacketBody> {
    let (word, info) = (fields.little_endian(4)?, fields.byte()?);
    let (reason, address) = (fields.isync_info(info), Some(fields.isync_address(word, info)));
    if reason != IsyncReason::Periodic {
        optional_cycle_count(fields)?;
    }
    let context_id = fields.context_id()?;
    Ok(PacketBody::Isync(Isync { reason, address, security: fields.state.security, context_id }))
}

fn waypoint_update(fields: &mut FieldReader<'_>) -> ParseResult<PacketBody> {
    let first = fields.byte()?;
    if fields.address(first)? == AddressEnd::InformationFollows {
        fields.information_byte()?;
    }
    Ok(PacketBody::WaypointUpdate(fields.state.address))
}
