//! A [`SourceProfile`] as the file that GCC's `-fauto-profile` reads.
//!
//! It is a series of 32-bit words, which GCC reads in either byte order. A 64-bit counter is two
//! words, the low one first. GCC's `auto-profile.cc` is the only description of it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use hwtrace_analysis::source_profile::{Dialect, SourceProfile};
use hwtrace_program::code::SourceOffset;

const MAGIC: u32 = u32::from_be_bytes(*b"gcda");
const TAG_SUMMARY: u32 = 0xa800_0000;
const TAG_NAMES: u32 = 0xaa00_0000;
const TAG_FUNCTIONS: u32 = 0xac00_0000;
const TAG_MODULES: u32 = 0xae00_0000;
/// The kind of histogram that holds a call's targets.
const CALL_TARGETS: u32 = 7;
/// A function with this file matches its name in any file.
const ANY_FILE: u32 = u32::MAX;
/// The first GCC that reads version 3, which adds a summary, files and times. It refuses version 2.
const GCC_WITH_VERSION_3: u32 = 16;
/// The shares of all counts that the summary describes, in millionths. GCC expects this many.
const CUTOFFS: [u32; 16] = [
    10_000, 100_000, 200_000, 300_000, 400_000, 500_000, 600_000, 700_000, 800_000, 900_000,
    950_000, 990_000, 999_000, 999_900, 999_990, 999_999,
];

pub(super) fn write(profile: &SourceProfile, out: &mut dyn Write) -> io::Result<()> {
    let is_version_3 = matches!(profile.dialect, Dialect::Gcc(GCC_WITH_VERSION_3..));
    let mut file = GcovWords::default();
    file.words([MAGIC, if is_version_3 { 3 } else { 2 }, 0]);
    if is_version_3 {
        write_summary(profile, &mut file);
    }

    // GCC takes index 0 for no name.
    let mut names = BTreeMap::from([("", 0)]);
    for (_, node) in profile.walk() {
        let targets = node.lines.values().flat_map(|line| line.targets.keys());
        names.extend(targets.chain([&node.name]).map(|name| (&**name, 0)));
    }
    names.values_mut().zip(0_u32..).for_each(|(index, place)| *index = place);
    file.section(TAG_NAMES, |file| {
        file.words(is_version_3.then_some(0));
        file.words([names.len() as u32]);
        for name in names.keys() {
            file.string(name);
            file.words(is_version_3.then_some(ANY_FILE));
        }
    });

    file.section(TAG_FUNCTIONS, |file| {
        file.words([profile.root().callee_count() as u32]);
        for (depth, node) in profile.walk() {
            if depth == 0 {
                // The second is the time of its first call, which counts do not have.
                file.counters([node.head].into_iter().chain(is_version_3.then_some(0)));
            } else {
                file.words([location(node.site)]);
            }
            file.words([names[&*node.name], node.lines.len() as u32, node.callee_count() as u32]);
            for (&offset, line) in &node.lines {
                file.words([location(offset), line.targets.len() as u32]);
                file.counters([line.count]);
                for (name, &count) in &line.targets {
                    file.words([CALL_TARGETS]);
                    file.counters([names[&**name].into(), count]);
                }
            }
        }
    });
    file.section(TAG_MODULES, |file| file.words([0]));
    out.write_all(&file.0)
}

fn location(offset: SourceOffset) -> u32 {
    offset.line << 16 | offset.discriminator
}

/// From this, GCC takes the count above which code is hot.
fn write_summary(profile: &SourceProfile, file: &mut GcovWords) {
    let lines = profile.walk().flat_map(|(_, node)| node.lines.values());
    let mut counts = Vec::from_iter(lines.map(|line| line.count));
    counts.sort_unstable_by_key(|&count| Reverse(count));
    let total: u128 = counts.iter().map(|&count| u128::from(count)).sum();
    file.words([TAG_SUMMARY]);
    file.counters([
        total.try_into().unwrap_or(u64::MAX),
        counts.first().copied().unwrap_or(0),
        profile.walk().map(|(_, node)| node.head).max().unwrap_or(0),
        counts.len() as u64,
        profile.root().callee_count() as u64,
        CUTOFFS.len() as u64,
    ]);
    let (mut sum, mut taken) = (0, 0);
    for cutoff in CUTOFFS {
        while sum * 1_000_000 < total * u128::from(cutoff) {
            sum += u128::from(counts[taken]);
            taken += 1;
        }
        file.words([cutoff]);
        file.counters([counts[..taken].last().copied().unwrap_or(0), taken as u64]);
    }
}

#[derive(Default)]
struct GcovWords(Vec<u8>);

impl GcovWords {
    fn words(&mut self, words: impl IntoIterator<Item = u32>) {
        self.0.extend(words.into_iter().flat_map(u32::to_le_bytes));
    }

    /// GCC's counters are signed.
    fn counters(&mut self, counters: impl IntoIterator<Item = u64>) {
        self.0.extend(counters.into_iter().flat_map(|it| it.min(i64::MAX as u64).to_le_bytes()));
    }

    /// Its length in bytes counts the final NUL, and there is no padding.
    fn string(&mut self, text: &str) {
        self.words([text.len() as u32 + 1]);
        self.0.extend(text.bytes().chain([0]));
    }

    fn section(&mut self, tag: u32, fill: impl FnOnce(&mut Self)) {
        let mut content = Self::default();
        fill(&mut content);
        self.words([tag, content.0.len() as u32]);
        self.0.extend(content.0);
    }
}
