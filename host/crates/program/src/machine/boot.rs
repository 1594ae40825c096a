//! Chooses the kallsyms for a capture, and tells whether its modules are those of the traced boot.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hwtrace_capture::Sideband;

use crate::code::{CodeFinder, CodePaths, ModuleList, SymbolList, TracedKernel, procfs};

/// The kernel's symbols and modules as they were in the traced boot.
pub(super) struct BootSymbols {
    pub kallsyms: SymbolList,
    /// Empty unless it is from the traced boot.
    pub modules: ModuleList,
}

impl BootSymbols {
    /// Chooses the kallsyms: the user's, the one in `kcore_dir`, the running kernel's, or the cached
    /// one. `reference` is a symbol with its address in the capture, and `mapped` has the name and
    /// the address of each module there.
    pub fn find(
        sideband: &Sideband,
        paths: &Arc<CodeFinder>,
        kernel: &TracedKernel,
        reference: Option<&(String, u64)>,
        mapped: &[(&str, u64)],
    ) -> Self {
        let is_traced_boot = |kallsyms: &Path| {
            reference.is_some_and(|(name, address)| {
                SymbolList::starts_with(paths, kallsyms, name, *address)
            })
        };
        let saved = || Some(sideband.kcore_dir.as_ref()?.join("kallsyms"));
        let running = || {
            let path = procfs().join("kallsyms");
            (reference.is_some() && kernel.is_running() && is_traced_boot(&path)).then_some(path)
        };
        let Some(path) = paths.given_kallsyms().or_else(saved).or_else(running) else {
            // perf never refreshes its cached copy, so even without KASLR the modules may have
            // moved.
            return Self::without_modules(paths, cached(paths, kernel));
        };
        // As in perf, the list of modules that goes with a kallsyms is the file beside it.
        let modules = ModuleList::read(paths, &path.with_file_name("modules"));
        if !modules.is_empty() && !mapped.iter().all(|&(name, start)| modules.has(name, start)) {
            return Self::without_modules(paths, Some(path));
        }
        let modules = Some(modules).filter(|it| !it.is_empty() && is_traced_boot(&path));
        Self {
            kallsyms: SymbolList::kallsyms(paths, vec![path]),
            modules: modules.unwrap_or_default(),
        }
    }

    fn without_modules(paths: &Arc<CodeFinder>, kallsyms: Option<PathBuf>) -> Self {
        let kallsyms = SymbolList::kallsyms_without_modules(paths, Vec::from_iter(kallsyms));
        Self { kallsyms, modules: ModuleList::default() }
    }
}

fn cached(paths: &CodePaths, kernel: &TracedKernel) -> Option<PathBuf> {
    let id = kernel.build_id.filter(|_| paths.vmlinux.is_none())?;
    Some(paths.cache_entries(id).last()?.join("kallsyms"))
}
