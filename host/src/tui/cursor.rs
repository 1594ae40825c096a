//! The selected line of a list, and the part of the list that is on the screen.

use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub enum Motion {
    Lines(isize),
    Pages(isize),
    First,
    Last,
}

#[derive(Default)]
pub struct Cursor {
    len: usize,
    /// It is 0 in an empty list.
    line: usize,
    top: usize,
    /// How many lines were last drawn.
    height: usize,
}

impl Cursor {
    pub fn new(len: usize) -> Self {
        Self { len, ..Self::default() }
    }

    pub fn line(&self) -> usize {
        self.line
    }

    pub fn go_to(&mut self, line: usize) {
        self.line = line.min(self.len.saturating_sub(1));
    }

    /// Selects `line` of a list that now has `len` lines.
    pub fn reset(&mut self, len: usize, line: usize) {
        self.len = len;
        self.go_to(line);
    }

    pub fn make(&mut self, motion: Motion) {
        let line = match motion {
            Motion::Lines(lines) => self.line.saturating_add_signed(lines),
            Motion::Pages(pages) => {
                let lines = pages * self.height.max(1) as isize;
                self.top = self.top.saturating_add_signed(lines);
                self.line.saturating_add_signed(lines)
            }
            Motion::First => 0,
            Motion::Last => usize::MAX,
        };
        self.go_to(line);
    }

    /// The lines to draw in `height`. A step past an edge scrolls by one line, and a longer jump
    /// puts the selected line in the middle, with its context around it.
    pub fn window(&mut self, height: usize) -> Range<usize> {
        self.height = height;
        let (least, most) = ((self.line + 1).saturating_sub(height.max(1)), self.line);
        let nearest = self.top.clamp(least, most);
        let is_jump = nearest.abs_diff(self.top) > 1;
        self.top = if is_jump { self.line.saturating_sub(height / 2) } else { nearest };
        self.top = self.top.min(self.len.saturating_sub(height));
        self.top..self.len.min(self.top + height)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn motion() -> impl Strategy<Value = Motion> {
        prop_oneof![
            (-3..=3_isize).prop_map(Motion::Lines),
            (-1..=1_isize).prop_map(Motion::Pages),
            Just(Motion::First),
            Just(Motion::Last),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_window_is_full_and_holds_the_selected_line(
            steps in prop::collection::vec((1..60_usize, motion(), 1..30_usize), 1..20)
        ) {
            let mut cursor = Cursor::default();
            for (len, motion, height) in steps {
                cursor.reset(len, cursor.line());
                cursor.make(motion);
                let window = cursor.window(height);
                prop_assert!(window.contains(&cursor.line()) && window.end <= len);
                prop_assert_eq!(window.len(), height.min(len));
            }
        }
    }
}
