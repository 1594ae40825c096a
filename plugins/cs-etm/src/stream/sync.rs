//! Finding A-sync packets, the only points at which decoding can start.

use std::iter::successors;

use memchr::memmem::{Finder, FinderRev};

use super::Piece;

const LAST_BYTE: u8 = 0x80;

/// Searches for some zeros and then 0x80, which no other packets can spell.
pub struct SyncFinder {
    forward: Finder<'static>,
    backward: FinderRev<'static>,
}

impl SyncFinder {
    pub fn new(zeros: usize) -> Self {
        let packet = [&vec![0; zeros][..], &[LAST_BYTE]].concat();
        let forward = Finder::new(&packet).into_owned();
        Self { forward, backward: FinderRev::new(&packet).into_owned() }
    }

    pub fn packet(&self) -> &[u8] {
        self.forward.needle()
    }

    /// Where the first A-sync in `bytes` starts.
    pub fn find(&self, bytes: &[u8]) -> Option<usize> {
        self.forward.find(bytes)
    }

    /// The end of the first A-sync that ends in `piece`.
    pub fn first_end(&self, piece: &Piece<'_>) -> Option<usize> {
        self.straddling_end(piece).or_else(|| Some(self.find(piece.bytes())? + self.packet().len()))
    }

    /// The end of the last A-sync that ends in the first `len` bytes of `piece`.
    pub fn last_end(&self, piece: &Piece<'_>, len: usize) -> Option<usize> {
        let within = self.backward.rfind(&piece.bytes()[..len]).map(|at| at + self.packet().len());
        within.or_else(|| self.straddling_end(piece).filter(|&end| end <= len))
    }

    fn straddling_end(&self, piece: &Piece<'_>) -> Option<usize> {
        let needed = self.packet().len() - 1;
        let zeros = piece.bytes().iter().take(needed).position(|&byte| byte != 0)?;
        let mut missing = (piece.bytes()[zeros] == LAST_BYTE).then_some(needed - zeros)?;
        for earlier in successors(piece.previous(), Piece::previous) {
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
