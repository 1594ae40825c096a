//! A small number for each step, for loops that do little else with it.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use hwtrace_engine::Input;
use hwtrace_plugin_api::Step;
use hwtrace_program::lock;

use super::places::places_where;

/// The numbers in a table that [picks](StepTable::places) steps.
const UNWANTED: u8 = 1;
const WANTED: u8 = 2;

/// One thread's handle to a flat array that all its clones share. A cell is 0 until a thread has
/// worked out its number, and all threads would write the same one, so they need no lock.
#[derive(Clone, Default)]
pub struct StepTable {
    latest: Arc<Mutex<Arc<[AtomicU8]>>>,
    /// It may be an earlier and smaller array.
    cells: Arc<[AtomicU8]>,
}

impl StepTable {
    /// Makes room for all the steps met so far. Call it for each batch.
    pub fn grow(&mut self, input: &Input<'_>) {
        let steps = 2 * input.blocks.count();
        if self.cells.len() < steps {
            let mut latest = lock(&self.latest);
            if latest.len() < steps {
                let known = |step: usize| latest.get(step).map_or(0, |cell| cell.load(Relaxed));
                *latest = (0..2 * steps).map(|step| known(step).into()).collect();
            }
            self.cells = Arc::clone(&latest);
        }
    }

    /// A step's number. One that is 0 or does not fit in a byte is worked out each time.
    #[inline(always)]
    pub fn get_or_init(&self, step: Step, make: impl FnOnce() -> u32) -> u32 {
        match self.cells[step.0 as usize].load(Relaxed) {
            0 => self.init(step, make),
            number => number.into(),
        }
    }

    /// The index of each of `steps` that `is_wanted`. The table keeps those answers, so it can hold
    /// nothing else.
    #[inline(always)]
    pub fn places(
        &self,
        steps: &[Step],
        mut is_wanted: impl FnMut(Step) -> bool,
    ) -> impl Iterator<Item = usize> {
        let cells = &self.cells[..];
        let mut places =
            places_where(steps, move |step| cells[step.0 as usize].load(Relaxed) != UNWANTED);
        std::iter::from_fn(
            #[inline(always)]
            move || {
                loop {
                    let place = places.next()?;
                    let answer = || if is_wanted(steps[place]) { WANTED } else { UNWANTED }.into();
                    if self.get_or_init(steps[place], answer) == WANTED.into() {
                        return Some(place);
                    }
                }
            },
        )
    }

    #[cold]
    fn init(&self, step: Step, make: impl FnOnce() -> u32) -> u32 {
        let number = make();
        self.cells[step.0 as usize].store(number.try_into().unwrap_or(0), Relaxed);
        number
    }
}
