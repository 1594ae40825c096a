//! What is known about the memory that a value points into, and which field that gives an access.
//!
//! C casts freely, so a value can have several claims, and none of them says anything about the
//! bytes outside its object. A pointer to a struct is taken for one into an array only if the code
//! steps it by whole elements: what follows a header is seldom another header.

use super::field::{DataField, Part, field_of, is_open, parts_from, visit_leaves};
use crate::code::dwarf::DataType;

/// How many parts of an object are searched for arrays. Damaged DWARF can make a type hold itself.
const MAX_SEARCHED: usize = 1 << 14;

pub(super) fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

fn is_scalar(data_type: DataType<'_>) -> bool {
    !data_type.is_record() && data_type.elements().is_none()
}

/// Says that a value points `offset` bytes into an `object`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct TypeClaim<'a> {
    pub object: DataType<'a>,
    pub offset: i64,
    /// An unknown multiple of this was added, which only an array inside the object can explain.
    stride: u64,
    /// The bytes this far on each side of the object's start are more objects of its type.
    span: u64,
    /// Whether the object is a variable, which cannot be one of an array.
    is_variable: bool,
}

impl<'a> TypeClaim<'a> {
    pub fn of_variable(object: DataType<'a>, offset: i64) -> Self {
        Self { object, offset, stride: 0, span: 0, is_variable: true }
    }

    /// For a value that is `offset` bytes past a pointer to `object`. A pointer to a scalar is
    /// taken to be in an array, unless it was computed and so may be the address of a field.
    pub fn of_pointer(object: DataType<'a>, offset: i64) -> Self {
        let span = if offset == 0 && is_scalar(object) { u64::MAX } else { 0 };
        Self { object, offset, stride: 0, span, is_variable: false }
    }

    /// For a value that is `offset` bytes past a place where a pointer is kept for a while.
    pub fn of_spill(pointer: DataType<'a>, offset: i64) -> Self {
        Self { span: 0, ..Self::of_pointer(pointer, offset) }
    }

    pub fn moved(self, bytes: i64) -> Self {
        Self { offset: self.offset.wrapping_add(bytes), ..self }
    }

    /// After an unknown multiple of `bytes` has been added to the value.
    pub fn stepped(self, bytes: u64) -> Self {
        let is_whole = bytes.is_multiple_of(self.object.size()) && !self.is_variable;
        match bytes {
            0 => self,
            _ if is_whole && is_scalar(self.object) => Self { span: u64::MAX, ..self },
            _ if is_whole && !is_open(self.object) => Self { span: self.span.max(bytes), ..self },
            _ => Self { stride: gcd(self.stride, bytes), ..self },
        }
    }

    /// The claim for an access, given that the lowest one from the same value is `bytes` below it.
    /// An unrolled loop over an array touches its first element too. A loop over what follows a
    /// header does not, even if it steps by the header's size.
    pub fn with_lowest_access(self, bytes: i64) -> Self {
        let skips_first = self.offset.wrapping_sub(bytes) >= self.object.size() as i64;
        if skips_first && !is_scalar(self.object) { Self { span: 0, ..self } } else { self }
    }

    /// What is left of this claim where two paths join, if the other path's value has the claims
    /// `others`. `is_next_turn` says that the other path is the end of a loop that began with this value.
    pub fn merged(self, others: &[Self], is_next_turn: bool) -> Option<Self> {
        let distance = |other: &Self| other.offset.abs_diff(self.offset);
        let alike = others.iter().filter(|it| it.object.is_like(self.object));
        let nearest = alike.min_by_key(|other| distance(other)).and_then(|other| {
            let both = Self {
                stride: gcd(self.stride, other.stride),
                span: self.span.max(other.span),
                is_variable: self.is_variable && other.is_variable,
                ..self
            };
            let is_walking = is_next_turn || both.stride > 0 || both.span > 0;
            (distance(other) == 0 || is_walking).then(|| both.stepped(distance(other)))
        });
        let contains_it = |outer: &Self| {
            outer.stride == 0
                && holds(outer.object, outer.offset.wrapping_sub(self.offset), self.object)
        };
        nearest.or_else(|| others.iter().any(contains_it).then_some(self))
    }

    /// Claims about the members that the value points into, the outermost first.
    pub fn inner(self) -> Vec<Self> {
        let (mut claims, mut leaves) = (Vec::new(), 0);
        let Ok(offset) = u64::try_from(self.offset) else { return claims };
        visit_leaves(self.object, offset, 1, &mut |parts| {
            let claim = |part: &Part<'a>| Self {
                object: part.data_type,
                offset: part.offset as i64,
                span: 0,
                ..self
            };
            (claims, leaves) = (parts[1..].iter().map(claim).collect(), leaves + 1);
        });
        if leaves == 1 { claims } else { Vec::new() }
    }

    /// What an access of `size` bytes touches, if the claim covers it.
    fn hit(self, size: u64) -> Option<ClaimHit<'a>> {
        let (object, whole) = (self.object, self.object.size());
        let is_inside = u64::try_from(self.offset).is_ok_and(|it| it < whole || is_open(object));
        let is_beside = self.offset.unsigned_abs() - u64::from(self.offset < 0) < self.span;
        let offset = match is_inside {
            true => self.offset,
            false => self.offset.checked_rem_euclid(whole as i64).filter(|_| is_beside)?,
        };
        let (mut found, mut element_size) = (None::<ClaimHit<'a>>, None);
        visit_leaves(object, offset as u64, size, &mut |parts| {
            if !self.explains(parts, size) {
                return;
            }
            element_size = element_size.max(self.indexed_size(parts));
            let leaf = parts[parts.len() - 1];
            let is_storage = leaf.index.is_some() && leaf.data_type.size() == 1;
            let (field, pointer, is_mixed) = (field_of(parts, size), None, false);
            let hit = found.get_or_insert(ClaimHit {
                claim: self,
                offset,
                field,
                is_storage,
                pointer,
                is_mixed,
            });
            // A value that is used as an address came from one of a union's pointers.
            if leaf.data_type.is_pointer() && leaf.offset == 0 {
                hit.is_mixed |= !hit.pointer.get_or_insert(leaf.data_type).is_like(leaf.data_type);
            }
        });
        found.filter(|hit| !element_size.is_some_and(|it| self.may_be_in_later_array(hit, it)))
    }

    /// Compilers fold the `k` of `later[i - k]` into the offset, which then lies in an earlier field.
    /// If that is an array too, the code for the two is the same, whatever `k` is. A later array is
    /// ruled out only if its elements fit the stride worse than the hit's, which have `element_size`.
    fn may_be_in_later_array(self, hit: &ClaimHit<'a>, element_size: u64) -> bool {
        // A negative offset can also come from an array that starts the object.
        let (offset, size) = (self.offset.min(hit.offset), hit.field.size);
        let is_rival = |start: u64, part: DataType<'a>| {
            let Some((element, _)) = part.elements() else { return false };
            let (mut found, step) = (false, element.size());
            if start as i64 > offset && step >= element_size && self.stride.is_multiple_of(step) {
                let inside = offset.wrapping_sub(start as i64).rem_euclid(step as i64) as u64;
                visit_leaves(self.object, start + inside, size, &mut |parts| {
                    found |= self.explains(parts, size) && field_of(parts, size) != hit.field;
                });
            }
            found
        };
        let mut parts = parts_from(self.object, offset.max(0) as u64);
        parts.by_ref().take(MAX_SEARCHED).any(|(start, part)| is_rival(start, part))
            || parts.next().is_some()
    }

    /// Whether an access of `size` bytes is likely to mean the leaf that `parts` lead to.
    fn explains(self, parts: &[Part<'a>], size: u64) -> bool {
        let leaf = parts[parts.len() - 1];
        let (leaf_size, is_in_record) =
            (leaf.data_type.size(), parts.iter().any(|it| it.member.is_some()));
        let is_inside_leaf = leaf.offset + size <= leaf_size;
        let fits = match is_in_record {
            // Compilers merge accesses to neighbouring fields, and widen those to bit fields.
            true => is_inside_leaf || leaf.offset == 0 || leaf.is_bit_field(),
            // A wider access is vectorised. Bytes may be the storage of anything, so they get no name.
            false => {
                let is_vector = leaf_size > 1 && size.is_multiple_of(leaf_size);
                self.is_variable && is_inside_leaf
                    || leaf.offset == 0 && (size == leaf_size || is_vector)
            }
        };
        fits && (self.stride == 0 || self.indexed_size(parts).is_some())
    }

    /// The size of the largest element among `parts` that the stride can be an index of.
    fn indexed_size(self, parts: &[Part<'a>]) -> Option<u64> {
        let indexed = |[array, element]: &[Part<'a>; 2]| {
            let ((_, count), index) = array.data_type.elements().zip(element.index)?;
            // The end of an array is also where `next[i - 1]` lands if another array follows it.
            let is_near_start = if count <= 1 { array.is_last } else { index * 2 < count };
            let size = element.data_type.size();
            (is_near_start && self.stride > 0 && self.stride.is_multiple_of(size)).then_some(size)
        };
        parts.array_windows().find_map(indexed)
    }
}

/// Whether `outer` has an `inner` that starts at `offset`, or is one.
fn holds(outer: DataType<'_>, offset: i64, inner: DataType<'_>) -> bool {
    let Ok(offset) = u64::try_from(offset) else { return false };
    let mut found = offset == 0 && outer.is_like(inner);
    // A struct can start with padding, as the variant of a Rust enum does.
    let first = inner.members().find(|member| member.size > 0).map_or(0, |it| it.offset);
    visit_leaves(outer, offset + first, 1, &mut |parts| {
        found |= parts.iter().any(|part| part.offset == first && part.data_type.is_like(inner));
    });
    found
}

/// What one claim says about an access.
#[derive(Clone, Copy)]
pub(super) struct ClaimHit<'a> {
    claim: TypeClaim<'a>,
    /// Where the access starts in the claim's object.
    offset: i64,
    pub field: DataField<'a>,
    /// Whether the field is an array of bytes, which may hold objects of any type.
    is_storage: bool,
    /// The field's type, if it is a pointer.
    pub pointer: Option<DataType<'a>>,
    /// Whether a union has pointers of other types there too.
    is_mixed: bool,
}

impl<'a> ClaimHit<'a> {
    pub fn pointee(&self) -> Option<DataType<'a>> {
        self.pointer.filter(|_| !self.is_mixed)?.pointee()
    }

    pub fn is_in_variable(&self) -> bool {
        self.claim.is_variable
    }

    /// Whether the object is a single value that is only passing through, as a spilled one is.
    pub fn is_loose_scalar(&self) -> bool {
        is_scalar(self.claim.object) && !self.claim.is_variable
    }
}

/// Why some claims give an access no field.
pub(super) enum ClaimFailure {
    NotCovered,
    Conflict,
}

/// What the outermost of `claims` says about an access of `size` bytes.
pub(super) fn choose<'a>(
    claims: &[TypeClaim<'a>],
    size: u64,
) -> Result<ClaimHit<'a>, ClaimFailure> {
    // What lies before an array that is inside a record is not more of the array.
    let is_in_record = claims.iter().any(|claim| claim.object.is_record() && claim.offset >= 0);
    let usable =
        claims.iter().filter(|it| !(is_in_record && it.offset < 0 && is_scalar(it.object)));
    let mut hits = Vec::from_iter(usable.filter_map(|claim| claim.hit(size)));
    let rank = |hit: &ClaimHit<'_>| (hit.field.object.is_record(), !hit.is_storage);
    let best = hits.iter().map(rank).max().ok_or(ClaimFailure::NotCovered)?;
    hits.retain(|hit| rank(hit) == best);
    let is_outermost = |outer: &&ClaimHit<'a>| {
        hits.iter().all(|inner| {
            std::ptr::eq(*outer, inner)
                || holds(outer.claim.object, outer.offset - inner.offset, inner.claim.object)
        })
    };
    // Scalars of one size differ only by a cast, so either name is true of the memory.
    let any_scalar = hits.first().filter(|_| !best.0);
    hits.iter().find(is_outermost).or(any_scalar).copied().ok_or(ClaimFailure::Conflict)
}

/// What an access to a variable of type `object` touches.
pub(super) fn hit_in_variable(
    object: DataType<'_>,
    offset: u64,
    size: u64,
) -> Option<ClaimHit<'_>> {
    TypeClaim::of_variable(object, offset as i64).hit(size)
}
