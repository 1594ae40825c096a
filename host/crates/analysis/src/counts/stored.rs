//! The counts file. docs/profiles.md gives its layout, and version 1 must always open.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use hwtrace_capture::perf::open_regular;
use hwtrace_capture::{BuildId, Error, Result};
use hwtrace_program::code::{BinaryCache, BinaryRole, BinarySpec, CodePaths};
use prost::Message;

use super::{BuildCounts, BuildKey, CountTables, Counts, PairCounts, SegmentLayout};

const MAGIC: [u8; 8] = *b"HWCOUNTS";
const VERSION: u32 = 1;
/// Indexed by the number that is stored.
const ROLES: [BinaryRole; 4] =
    [BinaryRole::Program, BinaryRole::Vdso, BinaryRole::Kernel, BinaryRole::Module];

#[derive(Message)]
struct StoredHeader {
    #[prost(bool, tag = "1")]
    has_gaps: bool,
    /// It is absent if the size of a loss is unknown, and in the files of the first release.
    #[prost(double, optional, tag = "2")]
    worst_loss: Option<f64>,
}

#[derive(Message)]
struct StoredBuild {
    #[prost(bytes, tag = "1")]
    build_id: Vec<u8>,
    #[prost(uint64, tag = "2")]
    checksum: u64,
    /// Each ends with a zero byte.
    #[prost(bytes, tag = "3")]
    paths: Vec<u8>,
    #[prost(uint32, tag = "4")]
    role: u32,
    #[prost(bool, tag = "5")]
    sampled: bool,
    #[prost(uint64, tag = "6")]
    first_address: u64,
    #[prost(uint64, repeated, tag = "7")]
    code: Vec<u64>,
    /// The first release neither writes nor reads this field.
    #[prost(uint64, tag = "8")]
    period: u64,
}

/// Each row is three numbers: its first address minus the previous row's, its second address minus
/// its first, and its count.
#[derive(Message)]
struct StoredTable {
    #[prost(sint64, repeated, tag = "1")]
    numbers: Vec<i64>,
}

pub fn write(
    builds: &[&BuildCounts],
    worst_loss: Option<f64>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut bytes = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
    let (has_gaps, worst_loss) = (worst_loss.is_some(), worst_loss.filter(|it| it.is_finite()));
    bytes.extend(StoredHeader { has_gaps, worst_loss }.encode_length_delimited_to_vec());
    for build in builds {
        bytes.extend(StoredBuild::of(build).encode_length_delimited_to_vec());
        for table in build.tables.all() {
            bytes.extend(StoredTable::of(table).encode_length_delimited_to_vec());
        }
    }
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    out.write_all(&bytes)
}

/// Whether `path` is a regular file that starts as a counts file does.
pub fn is_counts_file(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    open_regular(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == MAGIC
}

/// Reads a counts file. `code` and `binaries` are used to find a build's file, if that is needed
/// later.
pub fn read(path: &Path, code: &CodePaths, binaries: &BinaryCache) -> Result<Counts> {
    let refuse = |fault| Error::Input(format!("cannot use {}: {fault}", path.display()));
    let mut counts = parse(&std::fs::read(path).map_err(Error::reading(path))?).map_err(refuse)?;
    let paths = binaries.finder(code);
    for build in counts.builds.values_mut() {
        let (role, build_id) = (build.role, build.identity.build_id());
        let wanted =
            |path: &PathBuf| BinarySpec { build_id, ..BinarySpec::new(role, path, paths.clone()) };
        let files = Vec::from_iter(build.paths.iter().map(|path| binaries.binary(wanted(path))));
        files.iter().for_each(|file| build.add_file(file));
    }
    Ok(counts)
}

/// The counts that a file's bytes hold, or what is wrong with them.
pub fn parse(bytes: &[u8]) -> Result<Counts, String> {
    const DAMAGED: &str = "it is cut short or damaged; copy or make it again";
    let after_magic = bytes.strip_prefix(&MAGIC).ok_or("it is not a counts file")?;
    let (&version, rest) = after_magic.split_first_chunk().ok_or(DAMAGED)?;
    match u32::from_le_bytes(version) {
        VERSION => {}
        other => {
            return Err(format!(
                "it has format version {other}, and this hwtrace reads up to {VERSION}; use a newer one"
            ));
        }
    }
    let (mut body, &checksum) = rest.split_last_chunk().ok_or(DAMAGED)?;
    if crc32fast::hash(&bytes[..bytes.len() - checksum.len()]) != u32::from_le_bytes(checksum) {
        return Err(DAMAGED.to_owned());
    }
    let StoredHeader { has_gaps, worst_loss } = next(&mut body)?;
    let known = worst_loss.filter(|percent| (0.0..=100.0).contains(percent));
    let worst_loss = has_gaps.then_some(known.unwrap_or(f64::INFINITY));
    let mut counts = Counts { worst_loss, ..Counts::default() };
    while !body.is_empty() {
        let mut build = next::<StoredBuild>(&mut body)?.check()?;
        for table in build.tables.all_mut() {
            *table = next::<StoredTable>(&mut body)?.check()?;
        }
        if build.tables.ranges.rows().any(|((first, last), _)| first > last) {
            return Err("a range ends before it starts".to_owned());
        }
        if counts.builds.insert(build.identity, build).is_some() {
            return Err("it lists a build twice".to_owned());
        }
    }
    Ok(counts)
}

fn next<M: Message + Default>(body: &mut &[u8]) -> Result<M, String> {
    M::decode_length_delimited(body).map_err(|error| error.to_string())
}

impl StoredBuild {
    fn of(build: &BuildCounts) -> Self {
        let (build_id, checksum) = match build.identity {
            BuildKey::BuildId(id) => (id.as_bytes().to_vec(), 0),
            BuildKey::Checksum(checksum) => (Vec::new(), checksum),
        };
        let paths = build.paths.iter();
        Self {
            build_id,
            checksum,
            paths: paths.flat_map(|path| [path.as_os_str().as_bytes(), &[0]].concat()).collect(),
            role: ROLES.iter().position(|role| *role == build.role).unwrap_or(0) as u32,
            sampled: build.sampled,
            period: build.period,
            first_address: build.layout.first_address,
            code: build
                .layout
                .code
                .iter()
                .flat_map(|&(address, offset)| [address, offset])
                .collect(),
        }
    }

    fn check(self) -> Result<BuildCounts, &'static str> {
        let paths = self.paths.strip_suffix(&[0]).ok_or("a build has no path")?;
        let paths = paths.split(|&byte| byte == 0);
        let (code, []) = self.code.as_chunks() else { return Err("a segment lacks its offset") };
        let mut code: Vec<_> = code.iter().map(|&[address, offset]| (address, offset)).collect();
        code.sort_unstable();
        Ok(BuildCounts {
            identity: BuildId::new(&self.build_id)
                .map_or(BuildKey::Checksum(self.checksum), BuildKey::BuildId),
            paths: paths.map(|path| OsString::from_vec(path.into()).into()).collect(),
            layout: SegmentLayout { first_address: self.first_address, code },
            sampled: self.sampled,
            period: self.period,
            tables: CountTables::default(),
            unweighted: CountTables::default(),
            role: *ROLES.get(self.role as usize).ok_or("a build has an unknown role")?,
            files: Default::default(),
        })
    }
}

impl StoredTable {
    fn of(table: &PairCounts) -> Self {
        let mut last = 0;
        let row = |((first, second), count): ((u64, u64), u64)| {
            let step = first.wrapping_sub(std::mem::replace(&mut last, first));
            [step, second.wrapping_sub(first), count].map(u64::cast_signed)
        };
        Self { numbers: table.rows().flat_map(row).collect() }
    }

    fn check(self) -> Result<PairCounts, &'static str> {
        let (rows, []) = self.numbers.as_chunks() else { return Err("a table ends inside a row") };
        let mut first = 0_u64;
        let row = |&[step, distance, count]: &[i64; 3]| {
            first = first.wrapping_add_signed(step);
            ((first, first.wrapping_add_signed(distance)), count.cast_unsigned())
        };
        Ok(rows.iter().map(row).collect())
    }
}
