//! The two versions of the plugins' importer interface, behind one type.

use hwtrace_plugin_api::{ElfImporterTable, ElfLoader, Import, ImportRequest, ImporterTable, Str};

#[derive(Clone, Copy)]
pub enum AnyImporter<'a> {
    Plain(&'a ImporterTable),
    WithElf(&'a ElfImporterTable),
}

impl AnyImporter<'_> {
    /// What `--input-format` calls its container.
    pub fn format(self) -> Str<'static> {
        match self {
            Self::Plain(table) => table.format(),
            Self::WithElf(table) => table.format(),
        }
    }

    /// Whether it would claim files that belong to other importers, if it were asked first.
    pub fn is_last_resort(self) -> bool {
        matches!(self, Self::WithElf(table) if table.is_last_resort())
    }

    pub fn recognises(self, request: &ImportRequest<'_>) -> bool {
        match self {
            Self::Plain(table) => table.recognises(request.path()),
            Self::WithElf(table) => table.recognises(request),
        }
    }

    pub(crate) fn import(
        self,
        request: &ImportRequest<'_>,
        import: &mut Import<'_>,
        loader: &mut ElfLoader<'_>,
    ) -> Result<(), String> {
        match self {
            Self::Plain(table) => table.import(request.path(), import),
            Self::WithElf(table) => table.import(request, import, loader),
        }
    }
}
