//! The counts of all the builds in one input, or in many.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use hwtrace_capture::{BuildId, Error, Result};
use hwtrace_program::code::Binary;

use super::{BuildCounts, BuildKey, HotContexts};

/// The size of the code that ran, counted each time that it did.
#[derive(Clone, Copy, Default)]
pub(super) struct CodeBytes {
    pub all: u64,
    /// The part that is in no build.
    pub left_out: u64,
}

impl CodeBytes {
    pub fn add(&mut self, other: Self) {
        self.all = self.all.saturating_add(other.all);
        self.left_out = self.left_out.saturating_add(other.left_out);
    }
}

/// Adding counts is associative and commutative.
#[derive(Default)]
pub struct Counts {
    pub builds: BTreeMap<BuildKey, BuildCounts>,
    /// `None` if all that ran was counted. Otherwise the largest percentage that any one trace
    /// lost, which is infinite for a loss of unknown size.
    pub worst_loss: Option<f64>,
    /// It is not stored.
    pub(super) bytes: CodeBytes,
    /// Every file that the captures mapped, so that an error can say why one has no counts. It is
    /// not stored.
    pub mapped: BTreeMap<(PathBuf, Option<BuildId>), Arc<Binary>>,
    /// The builds that have both exact and sampled counts, whose sum means nothing.
    pub mixed: BTreeSet<BuildKey>,
    /// Each build's hot calling contexts, if any input was counted with them. They are not stored.
    pub contexts: Option<BTreeMap<BuildKey, HotContexts>>,
}

impl Counts {
    pub fn add(&mut self, other: Self) {
        self.worst_loss = self.worst_loss.into_iter().chain(other.worst_loss).reduce(f64::max);
        self.bytes.add(other.bytes);
        self.mapped.extend(other.mapped);
        self.mixed.extend(other.mixed);
        other.contexts.into_iter().for_each(|contexts| self.add_contexts(contexts));
        other.builds.into_values().for_each(|build| self.add_build(build));
    }

    /// Whether some of what ran is missing, because trace was lost or did not decode.
    pub fn has_gaps(&self) -> bool {
        self.worst_loss.is_some()
    }

    /// Fails if one of the traces lost more than `limit` percent, or an unknown amount.
    pub fn check_max_loss(&self, limit: f64, name: impl Display) -> Result<()> {
        let loss = match self.worst_loss.filter(|&loss| loss > limit) {
            None => return Ok(()),
            Some(f64::INFINITY) => "with losses of unknown size".to_owned(),
            Some(loss) => format!("that lost {loss:.2}%"),
        };
        Err(Error::Input(format!(
            "{name} was counted from a trace {loss}, which --max-loss {limit} refuses"
        )))
    }

    /// How much of what decoded is in no build, and so has no counts.
    pub fn left_out_percent(&self) -> f64 {
        100.0 * self.bytes.left_out as f64 / self.bytes.all.max(1) as f64
    }

    /// Where the builds' files were looked for.
    pub fn searched_places(&self) -> impl Iterator<Item = PathBuf> {
        self.builds
            .values()
            .flat_map(|build| build.files.values())
            .flat_map(|file| file.searched_places())
    }

    pub(super) fn add_contexts(&mut self, contexts: BTreeMap<BuildKey, HotContexts>) {
        let sums = self.contexts.get_or_insert_default();
        contexts.into_iter().for_each(|(build, hot)| sums.entry(build).or_default().add(hot));
    }

    pub(super) fn add_build(&mut self, build: BuildCounts) {
        match self.builds.entry(build.identity) {
            Entry::Vacant(entry) => _ = entry.insert(build),
            Entry::Occupied(entry) => {
                self.mixed.extend((entry.get().sampled != build.sampled).then_some(build.identity));
                entry.into_mut().add(build);
            }
        }
    }
}
