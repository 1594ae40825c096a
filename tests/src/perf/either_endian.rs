//! Writes one small capture in either byte order. Its trace is that of the example plugins.

const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
/// `IP`, `TID`, `TIME`, `CALLCHAIN`, `CPU`, `PERIOD`, `RAW`, `BRANCH_STACK` and `IDENTIFIER`.
const SAMPLE_TYPE: u64 = 0x1_0da7;

pub struct EitherEndian {
    pub is_big: bool,
    /// perf stops at the records of a trace that it does not know.
    pub has_trace: bool,
}

impl EitherEndian {
    /// Each field is its width in bytes and its value.
    fn fields(&self, fields: &[(usize, u64)]) -> Vec<u8> {
        let bytes = |&(width, value): &(usize, u64)| match self.is_big {
            true => value.to_be_bytes()[8 - width..].to_vec(),
            false => value.to_le_bytes()[..width].to_vec(),
        };
        fields.iter().flat_map(bytes).collect()
    }

    fn words(&self, words: &[u64]) -> Vec<u8> {
        words.iter().flat_map(|&word| self.fields(&[(8, word)])).collect()
    }

    fn pair(&self, first: u64, second: u64) -> Vec<u8> {
        self.fields(&[(4, first), (4, second)])
    }

    /// Each field is its place among the bits, its width and its value.
    fn bit_fields(&self, fields: &[(u64, u64, u64)]) -> Vec<u8> {
        let shift = |at, width| if self.is_big { 64 - at - width } else { at };
        self.words(&[fields.iter().map(|&(at, width, value)| value << shift(at, width)).sum()])
    }

    fn record(&self, kind: u64, parts: &[Vec<u8>]) -> Vec<u8> {
        let body = parts.concat();
        [self.fields(&[(4, kind), (2, 2), (2, 8 + body.len() as u64)]), body].concat()
    }

    /// The attr of PMU `kind`, with `exclude_kernel` and `sample_id_all`.
    fn attr(&self, kind: u64) -> Vec<u8> {
        let flags = self.bit_fields(&[(5, 1, 1), (18, 1, 1)]);
        let head = [self.pair(kind, 128), self.words(&[0x1234, 1, SAMPLE_TYPE, 0]), flags];
        [head.concat(), vec![0; 80]].concat()
    }

    fn records(&self) -> Vec<u8> {
        let task = || self.pair(300, 301);
        let id = |time| [task(), self.words(&[time]), self.pair(1, 0), self.words(&[8])].concat();
        let trace = [1000_u64, 0x0101_0040_8000_0000].map(u64::to_le_bytes).concat();
        let map = [task(), self.words(&[0x10000, 0x2000, 0x1000]), vec![0; 24], self.pair(5, 2)];
        let sample = [
            self.words(&[9, 0x10040]),
            task(),
            self.words(&[5000]),
            self.pair(1, 0),
            self.words(&[77, 2, 0x10040, 0x10080]),
            [self.fields(&[(4, 4)]), b"raw!".into()].concat(),
            self.words(&[1, 0x10010, 0x10020]),
            self.bit_fields(&[(0, 1, 1), (4, 16, 321)]),
        ];
        let records = [
            self.record(70, &[self.pair(1000, 0), self.words(&[1])]),
            self.record(3, &[task(), b"worker\0\0".into(), id(10)]),
            self.record(10, &[map.concat(), b"/a/prog\0".into(), id(20)]),
            self.record(12, &[task(), id(30)]),
            self.record(9, &sample),
            self.record(11, &[self.words(&[0, 16, 0]), id(6000)]),
            self.record(71, &[self.words(&[16, 0, 0]), self.pair(0, 301), self.pair(1, 0)]),
            trace,
        ];
        records[if self.has_trace { 0..8 } else { 1..5 }].concat()
    }

    fn features(&self) -> [(u64, Vec<u8>); 2] {
        let text = |text: &str| [self.fields(&[(4, 12)]), format!("{text:\0<12}").into()].concat();
        [(3, text("mainframe")), (16, [self.pair(1, 8), text("acme_dma0")].concat())]
    }

    pub fn pipe(&self) -> Vec<u8> {
        let attrs = [8, 9].map(|it| self.record(64, &[self.attr(it), self.words(&[it])]));
        let features =
            self.features().map(|(it, bytes)| self.record(80, &[self.words(&[it]), bytes]));
        [self.words(&[MAGIC, 16]), attrs.concat(), features.concat(), self.records()].concat()
    }

    pub fn file(&self) -> Vec<u8> {
        let (data, [(_, host), (_, pmus)]) = (self.records(), self.features());
        let (start, size) = (120 + 2 * 144, data.len() as u64);
        let header = [MAGIC, 104, 144, 120, 2 * 144, start, size, 0, 0, 1 << 3 | 1 << 16, 0, 0, 0];
        let attrs = [8, 9].map(|it| [self.attr(it), self.words(&[40 + 8 * it, 8])].concat());
        let table = self.words(&[start + size + 32, 16, start + size + 48, 24]);
        [self.words(&header), self.words(&[8, 9]), attrs.concat(), data, table, host, pmus].concat()
    }
}
