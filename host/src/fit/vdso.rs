//! Works out how the kernel patched a vdso that was taken from vmlinux.
//!
//! As it boots, the kernel applies the alternatives for the features that its CPUs have. No record
//! lists those, but the trace contradicts a vdso that has a branch or a barrier where none ran.

use std::sync::Arc;

use super::legs::{self, Leg, Verdict};
use crate::Result;
use crate::code::Binary;
use crate::engine::{self, Input, Needs, Order, Stream};

const UNIT_BYTES: u64 = 256 << 10;
/// Real vdsos depend on up to three features. Every set of them may get a trial.
const MAX_FEATURES: usize = 4;

/// Gives each such vdso the set of features that the trace contradicts least.
pub(super) fn patch(input: &mut Input<'_>, trace: usize) -> Result<()> {
    let mut vdsos =
        Vec::from_iter(input.machine.mappings().filter(|it| it.binary().is_unbooted_vdso()));
    vdsos.sort_by_key(|mapping| mapping.file());
    vdsos.dedup_by_key(|mapping| mapping.file());
    for (id, built) in Vec::from_iter(vdsos.iter().map(|it| (it.id, it.binary().clone()))) {
        let features = built.features();
        let features = &features[..features.len().min(MAX_FEATURES)];
        if features.is_empty() {
            continue;
        }
        let needs = Needs::new(trace, Stream::Flow, Order::BySource);
        let mut excerpt = engine::plan(input, &needs, UNIT_BYTES)?;
        let mut best: Option<(usize, Arc<Binary>)> = None;
        for set in 0..1_usize << features.len() {
            let chosen = features.iter().enumerate().filter(|(bit, _)| set >> bit & 1 == 1);
            let booted = built.booted_with(&Vec::from_iter(chosen.map(|(_, feature)| *feature)));
            use_for(input, id, booted.clone());
            let misfits = try_on(input, trace, id, &mut excerpt)?;
            best = best.filter(|(fewest, _)| *fewest <= misfits).or(Some((misfits, booted)));
            if misfits == 0 {
                break;
            }
        }
        best.into_iter().for_each(|(_, booted)| use_for(input, id, booted));
    }
    Ok(())
}

fn use_for(input: &mut Input<'_>, mapping: u32, binary: Arc<Binary>) {
    input.machine.replace_file(mapping, binary);
    input.forget_decodes();
}

/// Counts the legs that fail in the file of `mapping`. Drops the units that never enter it.
fn try_on(
    input: &Input<'_>,
    trace: usize,
    mapping: u32,
    excerpt: &mut engine::Excerpt,
) -> Result<usize> {
    let machine = &input.machine;
    let file = machine.mappings().nth(mapping as usize).map(|mapping| mapping.file());
    let (mut misfits, mut entered) = (0, Vec::new());
    legs::follow(
        input,
        trace,
        excerpt.clone(),
        |Leg { context, unit, steps, verdict, .. }| {
            // A vdso is entered and left by indirect branches, so a leg is either in it or outside.
            let start = match (steps.first(), verdict) {
                (Some(&step), _) => machine.mapping_of(input.blocks[step].region),
                (None, Verdict::Contradicted(address)) => machine.mapping_at(context, address),
                (None, _) => None,
            };
            if start.map(|mapping| mapping.file()) == file {
                misfits +=
                    usize::from(!matches!(verdict, Verdict::Fits | Verdict::Open | Verdict::Lost));
                if entered.last() != Some(&unit) {
                    entered.push(unit);
                }
            }
        },
    )?;
    excerpt.units = entered;
    Ok(misfits)
}
