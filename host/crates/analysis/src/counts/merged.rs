//! The counts of all the builds in one input, or in many.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use hwtrace_capture::BuildId;
use hwtrace_program::code::Binary;

use super::{BuildCounts, BuildKey, HotContexts};

/// Adding counts is associative and commutative.
#[derive(Default)]
pub struct Counts {
    pub builds: BTreeMap<BuildKey, BuildCounts>,
    /// Whether some of what ran is missing, because trace was lost or did not decode.
    pub has_gaps: bool,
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
        self.has_gaps |= other.has_gaps;
        self.mapped.extend(other.mapped);
        self.mixed.extend(other.mixed);
        other.contexts.into_iter().for_each(|contexts| self.add_contexts(contexts));
        other.builds.into_values().for_each(|build| self.add_build(build));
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
