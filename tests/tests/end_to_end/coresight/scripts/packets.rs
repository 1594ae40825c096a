//! The statements of a script that send packets.

use anyhow::{Context as _, Result, bail};
use hwtrace_tests::coresight::{Context, Packets, exception};

use super::script::Script;

/// Sends the packets of a statement, from thread `tid`.
pub fn send(packets: &mut Packets, words: &[&str], script: &Script, tid: u32) -> Result<()> {
    let value = |word| script.labels.resolve(word);
    let count = |word: &str| word.parse::<u32>().with_context(|| format!("`{word}` is no count"));
    let context = |fields| context(fields, script, tid);
    let threshold = script.setup.cycle_counts.then_some(4);
    match *words {
        ["start", address, ref fields @ ..] => {
            packets.alignment_sync().trace_info(0, threshold).trace_on();
            packets.address_and_context(value(address)?, context(fields)?)
        }
        ["sync"] => packets.alignment_sync().trace_info(0, threshold),
        ["sync", uncommitted] => {
            packets.alignment_sync().trace_info(count(uncommitted)?, threshold)
        }
        ["trace_on"] => packets.trace_on(),
        ["overflow"] => packets.overflow(),
        ["discard"] => packets.discard(),
        ["atoms", atoms] => packets.atoms(atoms),
        ["address", address] => packets.address(value(address)?),
        ["at", address, ref fields @ ..] => {
            packets.address_and_context(value(address)?, context(fields)?)
        }
        ["context", ref fields @ ..] => packets.context(context(fields)?),
        ["source", address] => packets.source_address(value(address)?),
        ["exception", name, address] => packets.exception(exception_kind(name)?, value(address)?),
        ["exception_at_target", name, address] => {
            packets.exception_at_target(exception_kind(name)?, value(address)?)
        }
        ["exception_return"] => packets.exception_return(),
        ["timestamp", time] => packets.timestamp(value(time)?),
        ["timestamp_marker"] => packets.timestamp_marker(),
        ["cycles", cycles] => packets.cycle_count(count(cycles)?, None),
        ["cycles", cycles, "commit", elements] => {
            packets.cycle_count(count(cycles)?, Some(count(elements)?))
        }
        ["commit", elements] => packets.commit(count(elements)?),
        ["cancel", elements] => packets.cancel(count(elements)?),
        ["mispredict"] => packets.mispredict(0),
        ["cancel", elements, "mispredict"] => packets.mispredict(count(elements)?),
        ["q", instructions, next] => packets.q(Some(count(instructions)?), value(next)?),
        ["event", mask] => packets.event(value(mask)?.try_into()?),
        ["instrumentation", payload] => packets.instrumentation(0, value(payload)?),
        ["transaction_start"] => packets.transaction_start(),
        ["transaction_commit"] => packets.transaction_commit(),
        ["bytes", ref bytes @ ..] => {
            let bytes: Result<Vec<u8>, _> =
                bytes.iter().map(|it| u8::from_str_radix(it, 16)).collect();
            packets.raw(&bytes?)
        }
        _ => bail!("unknown statement"),
    };
    Ok(())
}

/// EL0 in the current thread, changed by fields such as `el=2`, `bits=32`, `tid=7`, `vmid=7` or `context_id=7`.
fn context(fields: &[&str], script: &Script, tid: u32) -> Result<Context> {
    let mut context = script.setup.context(0, tid);
    for field in fields {
        match field.split_once('=') {
            Some(("el", level)) => context.el = level.parse()?,
            Some(("bits", bits)) => context.aarch64 = bits == "64",
            Some(("tid", tid)) => context = script.setup.context(context.el, tid.parse()?),
            Some(("vmid", id)) => context.vmid = Some(id.parse()?),
            Some(("context_id", id)) => context.context_id = Some(id.parse()?),
            _ => bail!("unknown field `{field}`"),
        }
    }
    Ok(context)
}

fn exception_kind(name: &str) -> Result<u8> {
    Ok(match name {
        "call" => exception::CALL,
        "irq" => exception::IRQ,
        "data_fault" => exception::DATA_FAULT,
        _ => bail!("unknown exception `{name}`"),
    })
}
