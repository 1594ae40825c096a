//! The types of a binary's data. Each is read on first use, and is then shared by all threads.

use std::hash::{BuildHasher, Hash, Hasher};
use std::iter::repeat_with;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use gimli::{AttributeValue, Operation};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::declarations::{Declarations, is_record};
use super::type_names::{MAX_WRAPPERS, TypeSpeller, dimensions, is_alias};
use super::units::{CompilationUnits, DebugEntry, EntryId, UnitsCell};
use crate::sync::lock;

const SHARDS: usize = 64;
/// A larger type is taken for damage. This keeps sums of sizes and offsets far from overflow.
const MAX_SIZE: u64 = 1 << 48;

/// A type without its qualifiers and typedefs. Two are equal if one entry of one binary defines
/// them; see also [`DataType::is_like`].
#[derive(Clone, Copy)]
pub struct DataType<'a> {
    table: &'a TypeTable,
    node: &'a TypeNode,
    id: TypeId,
}

/// A type's index in its table.
pub(crate) type TypeId = usize;

/// A field or a base class of a struct, class or union, or a variant of a Rust enum.
#[derive(Clone, Copy)]
pub struct DataMember<'a> {
    /// `None` for a base class, and for an anonymous struct or union.
    pub name: Option<&'a str>,
    pub data_type: DataType<'a>,
    pub offset: u64,
    /// For a bit field, the number of bytes that its bits are in.
    pub size: u64,
    /// The width of a bit field.
    pub bits: Option<u64>,
    declared_type: EntryId,
}

struct TypeNode {
    /// The type's own entry, or the typedef that gives it its only name.
    entry: EntryId,
    size: u64,
    shape: TypeShape,
    name: OnceLock<Arc<str>>,
}

enum TypeShape {
    Scalar,
    Pointer(Option<EntryId>, OnceLock<Option<TypeId>>),
    /// The element, and how many there are in all the dimensions. That is 0 if it is not fixed.
    Array(TypeId, u64),
    Record(EntryId, OnceLock<Vec<MemberNode>>),
}

struct MemberNode {
    name: Option<String>,
    node: TypeId,
    offset: u64,
    size: u64,
    bits: Option<u64>,
    declared_type: EntryId,
}

pub(crate) struct TypeTable {
    pub(super) declarations: Declarations,
    nodes: boxcar::Vec<TypeNode>,
    /// The node for each entry that has been asked about.
    known: Vec<Mutex<FxHashMap<EntryId, Option<TypeId>>>>,
    task: OnceLock<Option<EntryId>>,
}

impl TypeTable {
    pub(super) fn new(units: Arc<UnitsCell>) -> Self {
        Self {
            declarations: Declarations::new(units),
            nodes: boxcar::Vec::new(),
            known: repeat_with(Mutex::default).take(SHARDS).collect(),
            task: OnceLock::new(),
        }
    }

    /// The type of the global variable that holds `address`, and the offset in it.
    pub fn variable_at(&self, address: u64) -> Option<(DataType<'_>, u64)> {
        self.declarations.variables_before(address).iter().find_map(|&(start, variable)| {
            let found = self
                .declarations
                .units
                .with(|units| self.type_of(units, units.entry(variable)?))?;
            (address - start < found.size()).then_some((found, address - start))
        })
    }

    pub fn has_variable_in(&self, addresses: Range<u64>) -> bool {
        let nearest = self.declarations.variables_before(addresses.end.saturating_sub(1));
        nearest.first().is_some_and(|it| it.0 >= addresses.start)
            || self.variable_at(addresses.start).is_some()
    }

    /// What the Linux kernel's `current` points to. No other binary has it.
    pub fn task(&self) -> Option<DataType<'_>> {
        let find = || self.declarations.find(gimli::DW_TAG_structure_type, "task_struct");
        self.get((*self.task.get_or_init(find))?)
    }

    /// The type of a variable, or the one that a function returns.
    pub(super) fn type_of<'u, 'd>(
        &self,
        units: &'u CompilationUnits<'d>,
        entry: DebugEntry<'u, 'd>,
    ) -> Option<DataType<'_>> {
        self.get(units.origins_of(entry).find_map(|it| units.target(&it, gimli::DW_AT_type))?)
    }

    fn get(&self, id: EntryId) -> Option<DataType<'_>> {
        Some(self.by_id(self.resolve(id, 0)?))
    }

    pub fn by_id(&self, id: TypeId) -> DataType<'_> {
        DataType { table: self, node: &self.nodes[id], id }
    }

    /// `None` for `void`, a function, or a record that no unit defines. Damaged DWARF can make an
    /// array of itself, so `depth` counts the arrays around this type.
    fn resolve(&self, id: EntryId, depth: usize) -> Option<TypeId> {
        self.remember(id, depth, || {
            self.declarations.units.with(|units| {
                let (mut entry, mut typedef) = (units.entry(id)?, None);
                for _ in 0..MAX_WRAPPERS {
                    if !is_alias(&entry) {
                        break;
                    }
                    if entry.tag() == gimli::DW_TAG_typedef {
                        typedef = Some(units.id_of(&entry));
                    }
                    entry = units.follow(&entry, gimli::DW_AT_type)?;
                }
                if entry.is_declaration() || entry.value(gimli::DW_AT_signature).is_some() {
                    entry = self.declarations.definition(units, &entry).unwrap_or(entry);
                }
                let is_nameless = entry.value(gimli::DW_AT_name).is_none();
                let own = typedef.filter(|_| is_nameless).unwrap_or(units.id_of(&entry));
                self.remember(own, depth, || {
                    let (shape, size) = self.read_shape(units, &entry, depth)?;
                    let node = TypeNode { entry: own, size, shape, name: OnceLock::new() };
                    (size <= MAX_SIZE).then(|| self.nodes.push(node))
                })
            })
        })
    }

    /// No lock is held during `read`, so two threads may both call it. The first answer stands.
    fn remember(
        &self,
        id: EntryId,
        depth: usize,
        read: impl FnOnce() -> Option<TypeId>,
    ) -> Option<TypeId> {
        let shard = &self.known[FxBuildHasher.hash_one(id) as usize % SHARDS];
        let known = || lock(shard);
        if let Some(&node) = known().get(&id) {
            return node;
        }
        let node = (depth < MAX_WRAPPERS).then(read)?;
        *known().entry(id).or_insert(node)
    }

    fn read_shape<'u, 'd>(
        &self,
        units: &'u CompilationUnits<'d>,
        entry: &DebugEntry<'u, 'd>,
        depth: usize,
    ) -> Option<(TypeShape, u64)> {
        let (size, inner) =
            (entry.number(gimli::DW_AT_byte_size), units.target(entry, gimli::DW_AT_type));
        Some(match entry.tag() {
            gimli::DW_TAG_pointer_type
            | gimli::DW_TAG_reference_type
            | gimli::DW_TAG_rvalue_reference_type => {
                (TypeShape::Pointer(inner, OnceLock::new()), entry.unit.address_size().into())
            }
            gimli::DW_TAG_array_type => {
                let mut element = self.resolve(inner?, depth + 1)?;
                let mut count = dimensions(entry).try_fold(1, |all, it| it?.checked_mul(all));
                if let TypeShape::Array(inner, each) = self.nodes[element].shape {
                    (element, count) = (inner, count.and_then(|count| count.checked_mul(each)));
                }
                let count = count.unwrap_or(0);
                (TypeShape::Array(element, count), count.checked_mul(self.nodes[element].size)?)
            }
            tag if is_record(tag) => {
                (TypeShape::Record(units.id_of(entry), OnceLock::new()), size?)
            }
            _ => (TypeShape::Scalar, size?),
        })
    }

    /// Adds the members that are the children of `parent`. Those of a Rust enum are inside variants.
    fn add_members<'u, 'd>(
        &self,
        units: &'u CompilationUnits<'d>,
        parent: &DebugEntry<'u, 'd>,
        members: &mut Vec<MemberNode>,
    ) {
        for child in parent.children() {
            match (parent.tag(), child.tag()) {
                (gimli::DW_TAG_variant_part, gimli::DW_TAG_member) => {
                    let tag = self.read_member(units, &child);
                    members.extend(tag.map(|it| MemberNode { name: Some("<tag>".into()), ..it }));
                }
                (_, gimli::DW_TAG_member | gimli::DW_TAG_inheritance)
                    if !child.is_declaration() =>
                {
                    members.extend(self.read_member(units, &child));
                }
                (gimli::DW_TAG_variant_part, gimli::DW_TAG_variant) => {
                    self.add_members(units, &child, members)
                }
                (tag, gimli::DW_TAG_variant_part) if is_record(tag) => {
                    self.add_members(units, &child, members)
                }
                _ => {}
            }
        }
    }

    /// `None` for a virtual base class, whose offset is not fixed.
    fn read_member<'u, 'd>(
        &self,
        units: &'u CompilationUnits<'d>,
        entry: &DebugEntry<'u, 'd>,
    ) -> Option<MemberNode> {
        let declared_type = units.target(entry, gimli::DW_AT_type)?;
        let node = self.resolve(declared_type, 0)?;
        let mut offset = match entry.value(gimli::DW_AT_data_member_location) {
            None => 0,
            Some(AttributeValue::Exprloc(expression)) => {
                match expression.operations(entry.unit.encoding()).next().ok()?? {
                    Operation::PlusConstant { value } => value,
                    _ => return None,
                }
            }
            Some(value) => value.udata_value()?,
        };
        let (mut size, bits) = (self.nodes[node].size, entry.number(gimli::DW_AT_bit_size));
        if let Some(bits) = bits {
            // Before DWARF 4, a bit field's offset counts from the high end of its storage.
            let start = entry.number(gimli::DW_AT_data_bit_offset).or_else(|| {
                let storage = entry.number(gimli::DW_AT_byte_size).unwrap_or(size);
                let end = offset.checked_add(storage)?.checked_mul(8)?;
                end.checked_sub(entry.number(gimli::DW_AT_bit_offset)?)?.checked_sub(bits)
            })?;
            (offset, size) = (start / 8, (start % 8).checked_add(bits)?.div_ceil(8));
        }
        let name = entry.text(gimli::DW_AT_name);
        (offset.max(size) <= MAX_SIZE).then_some(MemberNode {
            name,
            node,
            offset,
            size,
            bits,
            declared_type,
        })
    }

    fn spell(&self, id: EntryId, keeps_typedefs: bool) -> String {
        self.declarations.units.with(|units| {
            TypeSpeller { declarations: &self.declarations, units, keeps_typedefs }
                .spell(units.entry(id))
        })
    }
}

impl<'a> DataType<'a> {
    /// Such as `struct order`, `long int` or `char *`. A typedef names only an anonymous type.
    pub fn name(self) -> &'a Arc<str> {
        self.node.name.get_or_init(|| self.table.spell(self.node.entry, false).into())
    }

    pub fn size(self) -> u64 {
        self.node.size
    }

    /// Whether it is a struct, a class, a union or a Rust enum with data.
    pub fn is_record(self) -> bool {
        matches!(self.node.shape, TypeShape::Record(..))
    }

    /// Whether both are the same to a program. Each unit has its own copy of a header's types.
    pub fn is_like(self, other: Self) -> bool {
        self == other || self.size() == other.size() && self.name() == other.name()
    }

    /// For an array, its innermost element and their number, which is 0 if it is not fixed.
    pub fn elements(self) -> Option<(Self, u64)> {
        let TypeShape::Array(element, count) = self.node.shape else { return None };
        Some((self.table.by_id(element), count))
    }

    /// In order of offset.
    pub fn members(self) -> impl DoubleEndedIterator<Item = DataMember<'a>> + ExactSizeIterator {
        let table = self.table;
        let read = |id| {
            let mut members = Vec::new();
            table.declarations.units.with(|units| {
                units.entry(id).map(|it| table.add_members(units, &it, &mut members))
            });
            members.sort_by_key(|member| member.offset);
            members
        };
        let nodes = match &self.node.shape {
            TypeShape::Record(id, members) => &members.get_or_init(|| read(*id))[..],
            _ => &[],
        };
        nodes.iter().map(move |it| DataMember {
            name: it.name.as_deref(),
            data_type: table.by_id(it.node),
            offset: it.offset,
            size: it.size,
            bits: it.bits,
            declared_type: it.declared_type,
        })
    }

    pub fn is_in_binary_of(self, other: Self) -> bool {
        std::ptr::eq(self.table, other.table)
    }

    /// The type that the typedef called `name` stands for, in the same binary as this type.
    pub fn typedef_beside(self, name: &str) -> Option<Self> {
        self.table.get(self.table.declarations.find(gimli::DW_TAG_typedef, name)?)
    }

    /// Where the binary defines it. This orders types in the same way on every run.
    pub fn position(self) -> impl Ord + use<> {
        self.node.entry
    }

    pub(crate) fn id(self) -> TypeId {
        self.id
    }

    /// Whether it is a pointer or a reference.
    pub(crate) fn is_pointer(self) -> bool {
        matches!(self.node.shape, TypeShape::Pointer(..))
    }

    /// For a pointer or a reference, what it points to. That is `None` for `void`.
    pub(crate) fn pointee(self) -> Option<Self> {
        let TypeShape::Pointer(target, node) = &self.node.shape else { return None };
        node.get_or_init(|| self.table.resolve((*target)?, 0)).map(|it| self.table.by_id(it))
    }
}

impl DataMember<'_> {
    /// Its type as the source has it, typedefs included.
    pub fn declared_type(&self) -> String {
        self.data_type.table.spell(self.declared_type, true)
    }
}

impl PartialEq for DataType<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.node, other.node)
    }
}

impl Eq for DataType<'_> {}

impl Hash for DataType<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.node, state);
    }
}
