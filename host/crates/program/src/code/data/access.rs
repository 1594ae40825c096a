//! What a load or a store touches.

use std::ops::Range;
use std::sync::OnceLock;

use object::{Object, ObjectSection, SectionKind};

use super::body::FunctionBody;
use super::claim::{ClaimFailure, choose, hit_in_variable};
use super::field::DataField;
use super::got::GlobalOffsets;
use super::graph::{FlowGraph, JumpTargets};
use super::inference::Inference;
use super::switches::jump_targets;
use super::values::{FunctionValues, ValueInputs};
use crate::code::ObjectFile;
use crate::code::dwarf::{FunctionData, TypeId, TypeTable};

/// What an access touches, as far as that is certain.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DataAccess<'a> {
    pub origin: DataOrigin,
    pub field: Option<DataField<'a>>,
}

/// Where an access's type comes from, or why it has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DataOrigin {
    Pointer,
    Global,
    /// A local variable, or with no field a spill, a saved register or a temporary.
    Stack,
    /// An entry of the global offset table.
    Got,
    /// Read-only data that is no variable, such as a literal or a jump table.
    Constant,
    NoDebugInfo,
    /// The instruction is not A64, or its address has a form that is not followed.
    UnknownInstruction,
    /// Nothing gives the address a type other than `void *`.
    UntypedPointer,
    /// The address has a type, but the access does not fit it, as after a cast.
    OutsideType,
    /// The address has two types, and neither is part of the other.
    ConflictingTypes,
}

impl DataOrigin {
    pub const ALL: [Self; 10] = [
        Self::Pointer,
        Self::Global,
        Self::Stack,
        Self::Got,
        Self::Constant,
        Self::NoDebugInfo,
        Self::UnknownInstruction,
        Self::UntypedPointer,
        Self::OutsideType,
        Self::ConflictingTypes,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Pointer => "pointer",
            Self::Global => "global",
            Self::Stack => "stack",
            Self::Got => "got",
            Self::Constant => "constant",
            Self::NoDebugInfo => "no debug information",
            Self::UnknownInstruction => "unknown instruction",
            Self::UntypedPointer => "untyped pointer",
            Self::OutsideType => "outside its type",
            Self::ConflictingTypes => "conflicting types",
        }
    }
}

impl From<DataOrigin> for DataAccess<'_> {
    fn from(origin: DataOrigin) -> Self {
        Self { origin, field: None }
    }
}

impl<'a> DataAccess<'a> {
    /// The name of its type, or else of the kind of memory, such as `[stack]`.
    pub fn type_name(&self) -> Option<&'a str> {
        match (self.field, self.origin) {
            (Some(field), _) => Some(field.object.name()),
            (_, DataOrigin::Stack) => Some("[stack]"),
            (_, DataOrigin::Got) => Some("[got]"),
            (_, DataOrigin::Constant) => Some("[constant]"),
            _ => None,
        }
    }

    /// Such as `struct order +0x8 (price)`, which is perf's `typeoff`.
    pub fn description(&self) -> Option<String> {
        let name = self.type_name()?;
        Some(match self.field.and_then(|field| Some((field.offset, field.path()?))) {
            Some((offset, path)) => format!("{name} +{offset:#x} ({path})"),
            None => name.to_owned(),
        })
    }
}

/// The accesses of one function in order of address, in a form that borrows nothing.
#[derive(Default)]
pub(crate) struct FunctionAccesses(Vec<StoredAccess>);

struct StoredAccess {
    address: u64,
    origin: DataOrigin,
    /// The object, the offset and the size.
    field: Option<(TypeId, u64, u8)>,
}

impl FunctionAccesses {
    pub fn at<'a>(&self, types: &'a TypeTable, address: u64) -> DataAccess<'a> {
        let Ok(index) = self.0.binary_search_by_key(&address, |it| it.address) else {
            return DataOrigin::UnknownInstruction.into();
        };
        let StoredAccess { origin, field, .. } = self.0[index];
        let field = field.map(|(id, offset, size)| DataField {
            object: types.by_id(id),
            offset,
            size: size.into(),
        });
        DataAccess { origin, field }
    }
}

/// What the analyses of all a binary's functions share.
#[derive(Default)]
pub(crate) struct DataAnalyser {
    got: OnceLock<GlobalOffsets>,
    /// The binary's sections, each with what an address in it is if no variable is there.
    sections: OnceLock<Vec<(Range<u64>, DataOrigin)>>,
}

impl DataAnalyser {
    /// `image` must be A64 code.
    pub fn analyse<'a>(
        &self,
        image: &ObjectFile,
        types: &'a TypeTable,
        function: &FunctionData<'a>,
    ) -> Option<FunctionAccesses> {
        let body = &FunctionBody::read(image, function)?;
        let got = self.got.get_or_init(|| GlobalOffsets::read(image).unwrap_or_default());
        let inputs = ValueInputs { image, got, body, is_linux: &|| types.task().is_some() };
        // Jump tables and stack slots are found by their addresses, so that takes a first pass.
        let first_graph = FlowGraph::new(body, &JumpTargets::default(), &function.labels);
        let mut values = FunctionValues::new(inputs, &first_graph, Vec::new());
        let (tables, slots) =
            (jump_targets(image, body, &first_graph, &values), values.private_slots());
        let second_graph =
            (!tables.is_empty()).then(|| FlowGraph::new(body, &tables, &function.labels));
        let graph = second_graph.as_ref().unwrap_or(&first_graph);
        if second_graph.is_some() || !slots.is_empty() {
            values = FunctionValues::new(inputs, graph, slots);
        }
        let inference = Inference::new(types, function, body, graph, &values);

        let access = |instruction: usize| {
            let size = body.effects[instruction].memory?.size;
            let known = inference.address_at(instruction)?;
            let (origin, hit) = match choose(&known.claims, size) {
                hit if known.is_on_stack => {
                    (DataOrigin::Stack, hit.ok().filter(|it| !it.is_loose_scalar()))
                }
                Ok(hit) if hit.is_in_variable() => (DataOrigin::Global, Some(hit)),
                Ok(hit) => (DataOrigin::Pointer, Some(hit)),
                Err(_) if known.claims.is_empty() => (DataOrigin::UntypedPointer, None),
                Err(ClaimFailure::NotCovered) => (DataOrigin::OutsideType, None),
                Err(ClaimFailure::Conflict) => (DataOrigin::ConflictingTypes, None),
            };
            let field = hit.map(|hit| (hit.field.object.id(), hit.field.offset, size as u8));
            Some(StoredAccess { address: body.addresses[instruction], origin, field })
        };
        Some(FunctionAccesses((0..body.effects.len()).filter_map(access).collect()))
    }

    /// Whether [`at_address`](Self::at_address) may have an answer for any of `addresses`.
    pub fn may_know(&self, image: &ObjectFile, types: &TypeTable, addresses: Range<u64>) -> bool {
        let sections = self.sections.get_or_init(|| data_sections(image)).iter();
        let mut touched =
            sections.filter(|(own, _)| own.start < addresses.end && addresses.start < own.end);
        touched.any(|&(_, origin)| {
            origin != DataOrigin::Global || types.has_variable_in(addresses.clone())
        })
    }

    /// What an access of `size` bytes at a link address touches, if that is in the binary's data.
    pub fn at_address<'a>(
        &self,
        image: &ObjectFile,
        types: &'a TypeTable,
        address: u64,
        size: u64,
    ) -> Option<DataAccess<'a>> {
        let sections = self.sections.get_or_init(|| data_sections(image));
        let &(_, origin) = sections.iter().find(|(addresses, _)| addresses.contains(&address))?;
        match types.variable_at(address) {
            Some((object, offset)) => {
                let field = Some(hit_in_variable(object, offset, size)?.field);
                Some(DataAccess { origin: DataOrigin::Global, field })
            }
            None => (origin != DataOrigin::Global).then(|| origin.into()),
        }
    }
}

fn data_sections(image: &ObjectFile) -> Vec<(Range<u64>, DataOrigin)> {
    let data = |section: object::Section<'_, '_>| {
        let origin = match section.kind() {
            _ if section.name().ok()?.starts_with(".got") => DataOrigin::Got,
            SectionKind::Data | SectionKind::UninitializedData => DataOrigin::Global,
            SectionKind::ReadOnlyData | SectionKind::ReadOnlyString | SectionKind::Text => {
                DataOrigin::Constant
            }
            _ => return None,
        };
        // The sections of a kernel module all have the address 0.
        let start = Some(section.address()).filter(|&start| start != 0)?;
        Some((start..start.saturating_add(section.size()), origin))
    };
    image.elf().map(|file| file.sections().filter_map(data).collect()).unwrap_or_default()
}
