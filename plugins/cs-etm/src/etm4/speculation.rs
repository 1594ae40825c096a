//! Holds speculative elements until they are committed or cancelled.

use std::collections::VecDeque;

use super::element::Element;
use crate::config::Etm4Config;
use crate::flow::LossCause;

/// This is far more elements than any trace unit leaves unresolved.
const MAX_WAITING: usize = 1 << 12;

const TOO_MANY: LossCause =
    LossCause::bad_packet("too many elements are neither committed nor cancelled");
const TOO_FEW: LossCause =
    LossCause::bad_packet("a commit or cancel counts more elements than are speculative");
const NO_ATOM: LossCause = LossCause::bad_packet("a mispredict has no speculative atom to correct");

#[derive(Default)]
pub struct Speculation {
    /// Oldest first, each with whether it is a P0 element.
    waiting: VecDeque<(Element, bool)>,
    /// The number of unresolved P0 elements from before decoding started, as a Trace Info packet
    /// gives it. They are older than everything in `waiting`.
    unseen: u32,
    /// The number of unresolved P0 elements, including the unseen ones.
    depth: u32,
    /// How many of the oldest P0 elements in `waiting` are committed but not yet popped.
    committed: u32,
}

impl Speculation {
    pub fn starting_with(unseen: u32) -> Self {
        Self { unseen, depth: unseen, ..Self::default() }
    }

    pub fn push(&mut self, element: Element, config: &Etm4Config) -> Result<(), LossCause> {
        if self.waiting.len() == MAX_WAITING {
            return Err(TOO_MANY);
        }
        let is_p0 = element.is_p0(config);
        self.waiting.push_back((element, is_p0));
        self.depth = self.depth.saturating_add(is_p0.into());
        // Elements beyond the maximum speculation depth are committed implicitly.
        self.commit(self.depth.saturating_sub(config.max_speculation()))
    }

    pub fn commit(&mut self, count: u32) -> Result<(), LossCause> {
        self.depth = self.depth.checked_sub(count).ok_or(TOO_FEW)?;
        let unseen = count.min(self.unseen);
        self.unseen -= unseen;
        self.committed += count - unseen;
        Ok(())
    }

    /// The oldest element, if nothing can cancel it any more.
    pub fn pop(&mut self) -> Option<Element> {
        let &(element, is_p0) = self.waiting.front().filter(|_| self.unseen == 0)?;
        self.committed = self.committed.checked_sub(is_p0.into())?;
        self.waiting.pop_front();
        Some(element)
    }

    /// Drops the newest `count` P0 elements, and what depends on them.
    pub fn cancel(&mut self, count: u32) -> Result<(), LossCause> {
        self.depth = self.depth.checked_sub(count).ok_or(TOO_FEW)?;
        let (mut left, mut index) = (count, self.waiting.len());
        while left > 0 && index > 0 {
            index -= 1;
            let (element, is_p0) = self.waiting[index];
            left -= u32::from(is_p0);
            if !element.survives_cancel() {
                self.waiting.remove(index);
            }
        }
        self.unseen -= left;
        Ok(())
    }

    /// Drops all that is not committed.
    pub fn discard(&mut self) {
        self.waiting.retain(|(element, _)| element.survives_cancel());
        (self.unseen, self.depth) = (0, 0);
    }

    /// Inverts the newest atom, and drops the addresses after it, which were on the wrong path.
    pub fn mispredict(&mut self) -> Result<(), LossCause> {
        for index in (0..self.waiting.len()).rev() {
            match &mut self.waiting[index].0 {
                Element::Atom { taken } => {
                    *taken = !*taken;
                    return Ok(());
                }
                Element::Target(_) => drop(self.waiting.remove(index)),
                _ => {}
            }
        }
        if self.unseen == 0 { Err(NO_ATOM) } else { Ok(()) }
    }
}
