//! Raw trace bytes as a perf.data, for a PMU that has no driver yet.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use hwtrace_capture::perf::layout::{self, FileHeader, FileSection, feature, record, sample};
use zerocopy::IntoBytes;

use super::container::{add_feature, file_header, section};
use super::events::ATTR_SIZE;
use super::records::RecordEncoder;

const PMU_TYPE: u64 = 8;
const PID: u64 = 1000;
const SAMPLE_TYPE: u64 = sample::TID | sample::TIME | sample::CPU;
const MISC_USER: u16 = 2;

/// One process, with a thread on each CPU that has a buffer.
pub struct WrappedCapture {
    pub pmu: String,
    pub info_type: u32,
    pub info: Vec<u64>,
    /// The path, address and size of each file.
    pub maps: Vec<(PathBuf, u64, u64)>,
    pub buffers: Vec<Vec<u8>>,
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn padded(text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    bytes.padded(text);
    bytes
}

impl WrappedCapture {
    /// The whole perf.data.
    pub fn to_bytes(&self) -> Vec<u8> {
        let data = self.records();
        let name = padded(self.pmu.as_bytes());
        let mappings =
            [&words(&[1 | PMU_TYPE << 32])[..], &(name.len() as u32).to_le_bytes(), &name].concat();
        let kind_and_size = PMU_TYPE | (ATTR_SIZE as u64) << 32;
        let mut attr = words(&[kind_and_size, 0, 1, SAMPLE_TYPE, 0, layout::ATTR_SAMPLE_ID_ALL]);
        // An attr is followed by the place of its ids, of which there are none.
        attr.resize(ATTR_SIZE + size_of::<FileSection>(), 0);
        let data_start = size_of::<FileHeader>() + attr.len();
        let mut header = file_header(
            section(size_of::<FileHeader>(), attr.len()),
            section(data_start, data.len()),
        );
        add_feature(&mut header, feature::PMU_MAPPINGS);
        let features = section(data_start + data.len() + size_of::<FileSection>(), mappings.len());
        [header.as_bytes(), &attr, &data, features.as_bytes(), &mappings].concat()
    }

    fn records(&self) -> Vec<u8> {
        let task = |cpu: u64| words(&[PID | (PID + cpu) << 32]);
        let sample_id = |cpu, time| [task(cpu), words(&[time, cpu])].concat();
        let add = |data: &mut Vec<u8>, kind, parts: &[&[u8]]| {
            data.record(kind, MISC_USER, |out| out.extend(parts.concat()));
        };
        let mut data = Vec::new();
        add(
            &mut data,
            record::AUXTRACE_INFO,
            &[&words(&[self.info_type.into()]), &words(&self.info)],
        );
        for (path, address, size) in &self.maps {
            let (place, path) = (words(&[*address, *size, 0]), padded(path.as_os_str().as_bytes()));
            add(&mut data, record::MMAP, &[&task(0), &place, &path, &sample_id(0, 1)]);
        }
        for (cpu, buffer) in (0..).zip(&self.buffers) {
            let size = buffer.len() as u64;
            add(&mut data, record::COMM, &[&task(cpu), &padded(b"wrapped"), &sample_id(cpu, 2)]);
            add(&mut data, record::ITRACE_START, &[&task(cpu), &sample_id(cpu, 3)]);
            add(&mut data, record::AUX, &[&words(&[0, size, 0]), &sample_id(cpu, 4)]);
            let any_thread = u64::from(u32::MAX) << 32;
            let auxtrace = words(&[size.next_multiple_of(8), 0, 0, cpu | any_thread, cpu]);
            add(&mut data, record::AUXTRACE, &[&auxtrace]);
            data.extend(buffer);
            data.resize(data.len().next_multiple_of(8), 0);
        }
        data
    }
}
