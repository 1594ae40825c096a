//! Finds the few steps that a loop wants.

use hwtrace_plugin_api::Step;

/// The index of each step that passes `test`.
///
/// A branch on each step would often be mispredicted, so this tests 64 at a time into a mask.
#[inline(always)]
pub(super) fn places_where(
    steps: &[Step],
    test: impl Fn(Step) -> bool,
) -> impl Iterator<Item = usize> {
    let (mut start, mut end, mut mask) = (0, 0, 0u64);
    std::iter::from_fn(
        #[inline(always)]
        move || {
            while mask == 0 {
                (start, end) = (end, (end + 64).min(steps.len()));
                if start == end {
                    return None;
                }
                let backwards = steps[start..end].iter().rev();
                mask = backwards.fold(0, |mask, &step| 2 * mask + u64::from(test(step)));
            }
            let place = start + mask.trailing_zeros() as usize;
            mask &= mask - 1;
            Some(place)
        },
    )
}
