//! Interpolates the times of what a thread does between two timestamps.

use hwtrace_plugin_api::NO_TIME;

/// With this many marks and still no timestamp, a thread's times should be extrapolated.
const MAX_WAITING: usize = 1 << 16;
/// Where no timestamp will come, waiting only takes memory, and it takes that for every thread.
const MAX_WAITING_UNTIMED: usize = 1 << 7;

/// One thread's marks since its last timestamp, each with the work done before it.
///
/// Work is measured in cycles up to the trace's last cycle count, and estimated from instructions
/// after that.
pub struct Clock<Mark> {
    /// The time at which the work was 0, or `NO_TIME`.
    since: u64,
    marks: Vec<PendingMark<Mark>>,
    max_marks: usize,
    /// How often the thread stopped being traced, for an unknown time.
    pauses: u32,
    /// The work and the number of marks at the last cycle count.
    counted: (f64, usize),
    /// How many instructions have run since that count.
    instructions: u64,
    /// This rate and the next are those of the last interval in which they could be measured.
    cycles_per_instruction: f64,
    time_per_work: f64,
}

struct PendingMark<Mark> {
    work: f64,
    pauses: u32,
    mark: Mark,
}

impl<Mark> Default for Clock<Mark> {
    fn default() -> Self {
        Self {
            since: NO_TIME,
            instructions: 0,
            marks: Vec::new(),
            max_marks: MAX_WAITING,
            pauses: 0,
            counted: (0.0, 0),
            cycles_per_instruction: 1.0,
            time_per_work: 1.0,
        }
    }
}

impl<Mark> Clock<Mark> {
    /// For a trace with no timestamps, where an instruction counts as a nanosecond.
    pub fn untimed() -> Self {
        Self { max_marks: MAX_WAITING_UNTIMED, ..Self::default() }
    }

    pub fn since(&self) -> u64 {
        self.since
    }

    /// Whether so many marks have no time yet that it is time to [`extrapolate`](Self::extrapolate).
    pub fn is_full(&self) -> bool {
        self.marks.len() >= self.max_marks
    }

    #[inline]
    pub fn mark(&mut self, mark: Mark) {
        self.marks.push(PendingMark { work: self.work(), pauses: self.pauses, mark });
    }

    #[inline]
    pub fn run(&mut self, instructions: u64) {
        self.instructions += instructions;
    }

    pub fn pause(&mut self) {
        self.pauses = self.pauses.saturating_add(1);
    }

    /// Records that the instructions since the last count took this many cycles.
    pub fn count(&mut self, cycles: u64) {
        let ((start, first), work) = (self.counted, self.work());
        if self.instructions == 0 || cycles == 0 {
            return;
        }
        let scale = cycles as f64 / (work - start);
        self.marks[first..].iter_mut().for_each(|it| it.work = start + (it.work - start) * scale);
        self.cycles_per_instruction = cycles as f64 / self.instructions as f64;
        (self.counted, self.instructions) = ((start + cycles as f64, self.marks.len()), 0);
    }

    /// Gives each mark a time up to `time`, which is later than [`since`](Self::since). If the
    /// thread paused, the work keeps its previous rate and the pauses share the remaining time.
    pub fn stamp(&mut self, time: u64, place: impl FnMut(u64, Mark)) {
        let work = self.work();
        if self.since == NO_TIME {
            self.since = time.saturating_sub((work * self.time_per_work) as u64);
        }
        let elapsed = (time - self.since) as f64;
        let even = if work > 0.0 { elapsed / work } else { self.time_per_work };
        if self.pauses == 0 {
            self.time_per_work = even;
        }
        let rate = even.min(self.time_per_work);
        let pause = (elapsed - rate * work).max(0.0) / f64::from(self.pauses.max(1));
        self.release(time, rate, pause, place);
    }

    /// Gives each mark a time at the last known rate, without waiting for a timestamp. If there has
    /// been no timestamp yet, time starts at `origin`.
    pub fn extrapolate(&mut self, origin: u64, place: impl FnMut(u64, Mark)) {
        let elapsed = (self.work() * self.time_per_work).round() as u64;
        self.since = if self.since == NO_TIME { origin } else { self.since };
        self.release(self.since.saturating_add(elapsed), self.time_per_work, 0.0, place);
    }

    #[inline]
    fn work(&self) -> f64 {
        // A signed number converts in one instruction on any CPU, here and in `release`.
        self.counted.0 + self.instructions.cast_signed() as f64 * self.cycles_per_instruction
    }

    fn release(&mut self, now: u64, rate: f64, pause: f64, mut place: impl FnMut(u64, Mark)) {
        let mut time = self.since;
        for PendingMark { work, pauses, mark } in self.marks.drain(..) {
            let elapsed = ((work * rate + f64::from(pauses) * pause + 0.5) as i64).cast_unsigned();
            time = self.since.saturating_add(elapsed).clamp(time, now);
            place(time, mark);
        }
        (self.since, self.instructions, self.pauses, self.counted) = (now, 0, 0, (0.0, 0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(clock: &mut Clock<()>, now: u64) -> Vec<u64> {
        let mut times = Vec::new();
        clock.stamp(now, |time, ()| times.push(time));
        times
    }

    fn run(clock: &mut Clock<()>, instructions: u64) {
        clock.run(instructions);
        clock.mark(());
    }

    #[test]
    fn cycle_counts_move_marks_between_timestamps() {
        let mut clock = Clock::default();
        times(&mut clock, 1000);
        run(&mut clock, 5);
        run(&mut clock, 5);
        clock.count(90);
        run(&mut clock, 10);
        clock.count(10);
        assert_eq!(times(&mut clock, 1200), [1090, 1180, 1200]);
    }

    #[test]
    fn a_pause_takes_the_time_that_the_work_does_not_explain() {
        let mut clock = Clock::default();
        times(&mut clock, 1000);
        run(&mut clock, 10);
        assert_eq!(times(&mut clock, 1020), [1020]);
        run(&mut clock, 10);
        clock.pause();
        run(&mut clock, 0);
        run(&mut clock, 5);
        assert_eq!(times(&mut clock, 9000), [1040, 8990, 9000]);
    }
}
