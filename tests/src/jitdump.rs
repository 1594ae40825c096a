//! Writes jitdump files, as a JIT compiler does.

use crate::Elf;
use crate::bytes::Fields;

const HEADER_SIZE: u32 = 40;
const RECORD_HEADER_SIZE: usize = 16;
const AARCH64: u32 = 183;
const PID: u32 = 1000;

/// A file's bytes, and how many functions it has.
pub struct JitDump(pub Vec<u8>, u64);

impl JitDump {
    /// What V8 has for `padding`.
    pub const V8: u32 = 0xdead_beef;

    pub fn new(time: u64, padding: u32, flags: u64) -> Self {
        let words = [0x4a69_5444, 1, HEADER_SIZE, AARCH64, padding, PID];
        Self(words.into_iter().fold(Vec::new(), Fields::u32).words(&[time, flags]), 0)
    }

    /// Logs all the code of `function` under its first symbol.
    pub fn load(&mut self, time: u64, function: &Elf) -> &mut Self {
        let Elf { address, code, symbols, .. } = function;
        let body =
            Vec::new().u32(PID).u32(PID).words(&[*address, *address, code.len() as u64, self.1]);
        self.1 += 1;
        self.record(0, time, &body.c_string(&symbols[0].name, 1).bytes(code))
    }

    /// Moves the function that was loaded as number `index`, from 0.
    pub fn relocate(&mut self, time: u64, index: u64, function: &Elf, to: u64) -> &mut Self {
        let words = [to, function.address, to, function.code.len() as u64, index];
        self.record(1, time, &Vec::new().u32(PID).u32(PID).words(&words))
    }

    /// The address, file and number of each line of the function that is loaded at `start` next.
    pub fn lines(&mut self, time: u64, start: u64, lines: &[(u64, &str, u32)]) -> &mut Self {
        let add = |body: Vec<u8>, &(address, file, line): &(u64, &str, u32)| {
            body.u64(address).u32(line).u32(0).bytes(file.as_bytes()).u8(0)
        };
        self.record(
            2,
            time,
            &lines.iter().fold(Vec::new().words(&[start, lines.len() as u64]), add),
        )
    }

    pub fn record(&mut self, kind: u32, time: u64, body: &[u8]) -> &mut Self {
        let size = (RECORD_HEADER_SIZE + body.len()) as u32;
        self.0.extend(Vec::new().u32(kind).u32(size).u64(time).bytes(body));
        self
    }
}
