//! Finding A-sync packets, the only points at which decoding can start.

use std::iter::successors;

use memchr::arch::all::packedpair::HeuristicFrequencyRank;
use memchr::memmem::{Finder, FinderBuilder, FinderRev};

use super::fragment::Fragment;

const LAST_BYTE: u8 = 0x80;

/// Searches for an A-sync: a run of zeros and then 0x80. No sequence of other packets contains
/// that.
pub struct SyncFinder {
    forward: Finder<'static>,
    backward: FinderRev<'static>,
}

/// Left to itself the search would look for two zeros, which most 64-bit addresses have.
struct ZerosAreCommon;

impl HeuristicFrequencyRank for ZerosAreCommon {
    fn rank(&self, byte: u8) -> u8 {
        u8::from(byte == 0)
    }
}

impl SyncFinder {
    pub fn new(zeros: usize) -> Self {
        let packet = [&vec![0; zeros][..], &[LAST_BYTE]].concat();
        let forward =
            FinderBuilder::new().build_forward_with_ranker(ZerosAreCommon, &packet).into_owned();
        Self { forward, backward: FinderRev::new(&packet).into_owned() }
    }

    pub fn packet(&self) -> &[u8] {
        self.forward.needle()
    }

    /// Where the first A-sync in `bytes` starts.
    pub fn find(&self, bytes: &[u8]) -> Option<usize> {
        self.forward.find(bytes)
    }

    /// The end of the first A-sync that ends in `fragment`.
    pub fn first_end(&self, fragment: &Fragment<'_>) -> Option<usize> {
        self.straddling_end(fragment)
            .or_else(|| Some(self.find(fragment.bytes())? + self.packet().len()))
    }

    /// The end of the last A-sync that ends in the first `len` bytes of `fragment`.
    pub fn last_end(&self, fragment: &Fragment<'_>, len: usize) -> Option<usize> {
        let within =
            self.backward.rfind(&fragment.bytes()[..len]).map(|at| at + self.packet().len());
        within.or_else(|| self.straddling_end(fragment).filter(|&end| end <= len))
    }

    /// The end of an A-sync that starts in an earlier fragment and ends in this one.
    fn straddling_end(&self, fragment: &Fragment<'_>) -> Option<usize> {
        let needed = self.packet().len() - 1;
        let zeros = fragment.bytes().iter().take(needed).position(|&byte| byte != 0)?;
        let mut missing = (fragment.bytes()[zeros] == LAST_BYTE).then_some(needed - zeros)?;
        for earlier in successors(fragment.previous(), Fragment::previous) {
            let tail = &earlier.bytes()[earlier.bytes().len().saturating_sub(missing)..];
            if tail.iter().any(|&byte| byte != 0) {
                break;
            }
            missing -= tail.len();
            if missing == 0 {
                return Some(zeros + 1);
            }
        }
        None
    }
}
