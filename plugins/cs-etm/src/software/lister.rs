//! Turns what a parser finds into a listing of packets.

use std::fmt::{Display, Write};

use super::parser::SoftwareSink;
use super::reader::SourceSink;
use crate::listing::{Listing, UNSYNCED_LINE};
use crate::stream::OffsetMap;

pub struct SoftwareLister<'w, 's> {
    listing: Listing<'w, 's>,
    /// Skipped bytes that do not yet fill a line. They start at the listing's base.
    skipped: Vec<u8>,
}

impl<'w, 's> SoftwareLister<'w, 's> {
    pub fn new(mut listing: Listing<'w, 's>) -> Self {
        listing.muted = false;
        Self { listing, skipped: Vec::new() }
    }

    fn list_skipped(&mut self) {
        if !self.skipped.is_empty() {
            self.listing.push(0, &self.skipped, |line| *line += "NOTSYNC");
            self.skipped.clear();
        }
    }
}

impl SoftwareSink for SoftwareLister<'_, '_> {
    fn packet(&mut self, position: u64, bytes: &[u8], meaning: &impl Display) {
        self.list_skipped();
        self.listing.base = position;
        self.listing.push(0, bytes, |line| _ = write!(line, "{meaning}"));
    }

    fn skip(&mut self, position: u64, byte: u8) {
        if self.skipped.is_empty() {
            self.listing.base = position;
        }
        self.skipped.push(byte);
        if self.skipped.len() == UNSYNCED_LINE {
            self.list_skipped();
        }
    }

    fn finish(&mut self) {
        self.list_skipped();
        self.listing.flush();
    }
}

impl<'w> SourceSink<'w> for SoftwareLister<'w, '_> {
    fn offsets(&mut self) -> &mut OffsetMap<'w> {
        &mut self.listing.offsets
    }

    fn oldest_position(&self) -> Option<u64> {
        (!self.skipped.is_empty()).then_some(self.listing.base)
    }
}
