//! Split DWARF. With `-gsplit-dwarf`, a binary keeps only its line tables and a skeleton of each
//! unit. The rest stays in a `.dwo` file for each, or in one `.dwp` package of those.

use std::ffi::OsStr;
use std::iter::from_fn;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use gimli::{DwarfPackageSections, DwarfSections, DwoId, EndianSlice, SectionId, UnitRef};

use super::sections::{DwarfReader, joined_sections};
use super::type_units::{TypeUnits, defined_type};
use crate::code::elf::bytes::Bytes;
use crate::code::{BinarySpec, ObjectFile};

/// The full form of a skeleton unit, with the sections that it is in.
pub(super) struct SplitUnit<'d> {
    pub dwarf: gimli::Dwarf<DwarfReader<'d>>,
    pub unit: gimli::Unit<DwarfReader<'d>>,
}

/// The files of one binary's split DWARF, each opened when a unit first needs it.
pub(crate) struct SplitFiles {
    spec: BinarySpec,
    /// The binary and the file with its skeletons, on this machine.
    found: [PathBuf; 2],
    packages: OnceLock<Vec<(ObjectFile, DwarfPackageSections<Bytes>)>>,
    objects: boxcar::Vec<DwarfSections<Bytes>>,
    /// Each file that gave a unit, with its path on the traced machine. A package comes many times.
    used: boxcar::Vec<(PathBuf, Bytes)>,
    searched: boxcar::Vec<PathBuf>,
    missing: boxcar::Vec<PathBuf>,
}

impl SplitFiles {
    pub fn new(spec: &BinarySpec, found: [&Path; 2]) -> Self {
        let (packages, objects, used, searched, missing) = Default::default();
        let (spec, found) = (spec.clone(), found.map(Path::to_owned));
        Self { spec, found, packages, objects, used, searched, missing }
    }

    pub(in crate::code) fn used(&self) -> impl Iterator<Item = &(PathBuf, Bytes)> {
        self.used.iter().map(|(_, file)| file)
    }

    pub fn searched_places(&self) -> impl Iterator<Item = PathBuf> {
        self.searched.iter().map(|(_, path)| path.clone())
    }

    /// One of the `.dwo` files that were needed and not found, whichever thread looked first.
    pub fn missing(&self) -> Option<&Path> {
        self.missing.iter().map(|(_, path)| path.as_path()).min()
    }

    /// The unit that `skeleton` stands for, if it is a skeleton.
    pub(super) fn unit<'d>(
        &'d self,
        skeleton: UnitRef<'_, DwarfReader<'d>>,
    ) -> Option<SplitUnit<'d>> {
        let (id, name) = (skeleton.dwo_id?, skeleton.attr_string(skeleton.dwo_name().ok()??).ok()?);
        let path = |text: DwarfReader<'d>| Path::new(OsStr::from_bytes(text.slice()));
        let recorded = skeleton.comp_dir.map_or(Path::new(""), path).join(path(name));
        let reader = move |bytes: &'d Bytes| EndianSlice::new(bytes, gimli::Reader::endian(&name));
        let keep = |dwarf, recorded: PathBuf, file: &ObjectFile| {
            let split = SplitUnit::new(dwarf, id, skeleton)?;
            self.used.push((recorded, file.bytes.clone()));
            Some(split)
        };
        let packaged = |(file, sections): &'d (ObjectFile, DwarfPackageSections<Bytes>)| {
            let package = sections.borrow(reader, name.range(0..0)).ok()?;
            keep(package.find_cu(id, skeleton.dwarf).ok()??, self.spec.package_name(), file)
        };
        let alone = |file: ObjectFile| {
            let sections = DwarfSections::load(|id| dwo_section(&file, id)).ok()?;
            let mut dwarf = self.objects[self.objects.push(sections)].borrow(reader);
            dwarf.make_dwo(skeleton.dwarf);
            keep(dwarf, recorded.clone(), &file)
        };
        let split = self.packages().iter().find_map(packaged).or_else(|| {
            self.open(self.spec.dwo_places(&recorded, path(name), &self.found)).find_map(alone)
        });
        if split.is_none() {
            self.missing.push(recorded);
        }
        split
    }

    /// Adds the types of the packages, if any unit has needed those. `parent` has the skeletons.
    pub(super) fn add_packaged_types<'d>(
        &'d self,
        parent: &gimli::Dwarf<DwarfReader<'d>>,
        types: &mut TypeUnits<'d>,
    ) {
        let empty = gimli::Section::reader(&parent.debug_info).range(0..0);
        let reader = |bytes: &'d Bytes| EndianSlice::new(bytes, gimli::Reader::endian(&empty));
        let sections = self.packages.get().into_iter().flatten();
        for package in sections.filter_map(|(_, sections)| sections.borrow(reader, empty).ok()) {
            let rows = 1..=package.tu_index.unit_count();
            rows.map_while(|row| package.tu_sections(row, parent).ok())
                .for_each(|it| types.add_all(it));
        }
    }

    fn packages(&self) -> &[(ObjectFile, DwarfPackageSections<Bytes>)] {
        let read = |file: ObjectFile| {
            DwarfPackageSections::load(|id| dwo_section(&file, id)).ok().map(|it| (file, it))
        };
        let open = || self.open(self.spec.package_places(&self.found)).filter_map(read).collect();
        self.packages.get_or_init(open)
    }

    fn open(&self, places: Vec<PathBuf>) -> impl Iterator<Item = ObjectFile> {
        let noted = places.into_iter().map(|path| &self.searched[self.searched.push(path)]);
        noted.filter_map(|path| self.spec.paths.open_elf(path).ok())
    }
}

impl<'d> SplitUnit<'d> {
    /// The sections of its file that a type unit there needs.
    pub fn type_sections(&self) -> gimli::Dwarf<DwarfReader<'d>> {
        let gimli::Dwarf {
            debug_abbrev,
            debug_info,
            debug_line,
            debug_line_str,
            debug_str,
            debug_str_offsets,
            debug_types,
            file_type,
            ..
        } = self.dwarf;
        gimli::Dwarf {
            debug_abbrev,
            debug_info,
            debug_line,
            debug_line_str,
            debug_str,
            debug_str_offsets,
            debug_types,
            file_type,
            ..Default::default()
        }
    }

    /// The unit of `dwarf` that has `id`. A file from another build has none.
    fn new(
        mut dwarf: gimli::Dwarf<DwarfReader<'d>>,
        id: DwoId,
        skeleton: UnitRef<'_, DwarfReader<'d>>,
    ) -> Option<Self> {
        let mut headers = dwarf.units();
        let of_code = from_fn(|| headers.next().ok()?).filter(|it| defined_type(it).is_none());
        let mut units = of_code.filter_map(|it| dwarf.unit(it).ok());
        let mut unit = units.find(|unit| unit.dwo_id == Some(id))?;
        unit.copy_relocated_attributes(&skeleton);
        // Its entries name their source files by number, in the skeleton's line table.
        (unit.line_program, unit.comp_dir) = (skeleton.line_program.clone(), skeleton.comp_dir);
        dwarf.debug_line_str = skeleton.dwarf.debug_line_str;
        Some(Self { dwarf, unit })
    }
}

fn dwo_section(file: &ObjectFile, id: SectionId) -> gimli::Result<Bytes> {
    Ok(joined_sections(file, id.dwo_name().unwrap_or(id.name())))
}
