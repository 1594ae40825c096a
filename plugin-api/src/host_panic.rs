//! Carries a panic in the host's callback past the plugin's frames, which cannot be unwound.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

type Panic = Box<dyn Any + Send>;

thread_local! {
    /// While the host waits for a plugin on this thread, the first panic of its callbacks, if any.
    static HELD: Cell<Option<Option<Panic>>> = const { Cell::new(None) };
}

/// Runs a callback. If it panics, the plugin gets a default answer and runs on to its end.
#[inline]
pub(crate) fn hold<T: Default>(callback: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(callback)).unwrap_or_else(|panic| {
        let Some(earlier) = HELD.take() else { resume_unwind(panic) };
        HELD.set(Some(earlier.or(Some(panic))));
        T::default()
    })
}

/// Calls a plugin, and gives the panic that was held meanwhile in place of its answer.
pub(crate) fn collect<T>(call: impl FnOnce() -> T) -> Result<T, Panic> {
    let outer = HELD.replace(Some(None));
    let answer = call();
    HELD.replace(outer).flatten().map_or(Ok(answer), Err)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::attempt;
    use crate::{Plan, PlanTarget, Status, Unit};

    struct Faulty;

    impl PlanTarget<'_> for Faulty {
        fn unit(&mut self, unit: &Unit) {
            resume_unwind(Box::new(unit.tag));
        }
    }

    #[test]
    fn the_first_panic_of_a_callback_resumes_once_the_plugin_has_returned() {
        let mut has_returned = false;
        let plugin = |_: &mut crate::Failure<'_>| {
            (7..9).for_each(|tag| Plan::new(&mut Faulty).unit(&Unit { tag, ..Unit::default() }));
            has_returned = true;
            Status::OK
        };
        let panic = catch_unwind(AssertUnwindSafe(|| attempt(plugin))).unwrap_err();
        assert_eq!((panic.downcast_ref(), has_returned), (Some(&7_u32), true));
        assert_eq!(attempt(|_| Status::OK), Ok(()));
    }
}
