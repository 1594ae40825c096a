//! Sums by group over a tree of call paths. A group counts once however many frames it has on a stack.

#[derive(Clone, Copy, Default)]
pub(super) struct GroupCounts {
    /// The instructions that ran while the group had a frame on the stack.
    pub total: u64,
    pub own: u64,
    pub calls: u64,
}

impl GroupCounts {
    pub fn add(&mut self, other: Self) {
        self.total += other.total;
        self.own += other.own;
        self.calls += other.calls;
    }
}

/// Takes the nodes of a tree, each just before its descendants.
#[derive(Default)]
pub(super) struct InclusiveCounter {
    instructions: u64,
    /// For each group, its sums, and how many frames on the stack belong to it.
    groups: Vec<(GroupCounts, u32)>,
    /// For each frame, its group, and `instructions` when it was entered.
    path: Vec<(usize, u64)>,
}

impl InclusiveCounter {
    /// Adds a node below `callers` frames. Returns whether none of those is of its group.
    #[inline]
    pub fn add(&mut self, callers: usize, group: usize, own: u64, calls: u64) -> bool {
        self.leave_to(callers);
        self.groups.resize(self.groups.len().max(group + 1), Default::default());
        let (sums, frames) = &mut self.groups[group];
        *frames += 1;
        sums.add(GroupCounts { total: 0, own, calls });
        self.path.push((group, self.instructions));
        self.instructions += own;
        *frames == 1
    }

    /// The sums of each group.
    pub fn finish(mut self) -> Vec<GroupCounts> {
        self.leave_to(0);
        self.groups.into_iter().map(|(sums, _)| sums).collect()
    }

    #[inline]
    fn leave_to(&mut self, depth: usize) {
        while self.path.len() > depth
            && let Some((group, since)) = self.path.pop()
        {
            let (sums, frames) = &mut self.groups[group];
            *frames -= 1;
            sums.total += (self.instructions - since) * u64::from(*frames == 0);
        }
    }
}
