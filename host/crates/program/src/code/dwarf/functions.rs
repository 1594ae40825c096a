//! Reads a [`FunctionMap`] from DWARF.

use std::iter::successors;

use rustc_hash::FxHashMap;

use super::info::DebugInfo;
use super::inlined::entry_address;
use super::scopes::ScopeId;
use super::units::{DebugEntry, function_name};
use crate::code::function_map::{
    FunctionBody, FunctionMap, FunctionRow, FunctionRowKind, SourceOffset,
};

impl DebugInfo {
    /// The function at `address` that is not inlined.
    pub fn function_at(&self, address: u64) -> Option<ScopeId> {
        self.units_at(address).find_map(|unit| {
            Some(ScopeId { unit, index: self.scopes(unit).outwards_from(address).last()? })
        })
    }

    /// What the compiler of `function` calls itself, such as `GNU C17 12.2.0 -O2`.
    pub fn producer(&self, function: ScopeId) -> Option<String> {
        self.units
            .with(|units| DebugEntry::root(units.get(function.unit)?)?.text(gimli::DW_AT_producer))
    }

    /// `None` if the function has no name.
    pub fn function_map(&self, ScopeId { unit, index: scope }: ScopeId) -> Option<FunctionMap> {
        let mut reader = FunctionMapReader {
            info: self,
            unit,
            map: FunctionMap::default(),
            bodies: Default::default(),
        };
        reader.add_body(scope)?;
        let (scopes, lines) = (self.scopes(unit), &self.discriminated_lines(unit).rows);
        for range in &scopes.scopes[scope].ranges {
            let mut address = range.start;
            for (addresses, row) in lines.overlapping(range.clone()) {
                address = address.max(addresses.start);
                // An inlined call can begin or end in the middle of a row.
                while address < addresses.end.min(range.end) {
                    let end = scopes.next_change(address).min(addresses.end).min(range.end);
                    if let Some((body, declared)) =
                        scopes.at(address).and_then(|it| reader.body(it))
                    {
                        reader.map.rows.push(FunctionRow {
                            addresses: address..end,
                            body,
                            offset: offset(row.line, declared, row.discriminator),
                            kind: match row.line {
                                0 => FunctionRowKind::NoLine,
                                _ => FunctionRowKind::Line,
                            },
                        });
                    }
                    address = end;
                }
            }
        }
        Some(reader.map)
    }
}

fn offset(line: u32, declared: u32, discriminator: u32) -> SourceOffset {
    SourceOffset { line: line.wrapping_sub(declared) & 0xffff, discriminator }
}

struct FunctionMapReader<'i> {
    info: &'i DebugInfo,
    unit: usize,
    map: FunctionMap,
    /// For each scope that has been read: its index in the map, and the line that declares it.
    bodies: FxHashMap<usize, (usize, u32)>,
}

impl FunctionMapReader<'_> {
    /// `None` if the scope is not part of this function.
    fn body(&mut self, scope: usize) -> Option<(usize, u32)> {
        let scopes = &self.info.scopes(self.unit).scopes;
        let outwards = successors(Some(scope), |&scope| scopes[scope].parent);
        let unread = Vec::from_iter(outwards.take_while(|it| !self.bodies.contains_key(it)));
        for scope in unread.into_iter().rev() {
            scopes[scope].parent?;
            self.add_body(scope)?;
        }
        self.bodies.get(&scope).copied()
    }

    /// The scope that it is inlined into must have been added.
    fn add_body(&mut self, index: usize) -> Option<()> {
        let Self { info, unit, map, bodies } = self;
        let scope = &info.scopes(*unit).scopes[index];
        info.units.with(|units| {
            let origins = Vec::from_iter(units.origins(units.get(*unit)?, scope.offset));
            let own = origins.first()?;
            let declared = origins.iter().find_map(|it| it.line(gimli::DW_AT_decl_line));
            let caller = scope.parent.map(|parent| {
                let (body, declared) = bodies[&parent];
                let [line, discriminator] =
                    [gimli::DW_AT_call_line, gimli::DW_AT_GNU_discriminator]
                        .map(|name| own.line(name).unwrap_or(0));
                (body, offset(line, declared, discriminator))
            });
            if caller.is_none() {
                map.entry = entry_address(own, &scope.ranges);
            }
            map.bodies.push(FunctionBody {
                name: function_name(&origins)?,
                caller,
                checksum: None,
            });
            bodies.insert(index, (map.bodies.len() - 1, declared.unwrap_or(0)));
            Some(())
        })
    }
}
