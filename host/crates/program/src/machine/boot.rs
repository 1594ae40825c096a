//! Chooses the kallsyms for a capture, and tells whether its modules are those of the traced boot.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hwtrace_capture::Sideband;

use crate::code::{CodeFinder, CodePaths, ModuleList, SymbolList, TracedKernel, procfs};

const NO_ADDRESSES: &str = "it lists no symbol with an address; copy /proc/kallsyms as root, and \
    keep it in ASCII or UTF-8";
const OTHER_KERNEL: &str =
    "its kernel has another size than the traced one; copy /proc/kallsyms on the traced machine";

/// The kernel's symbols and modules as they were in the traced boot.
pub(super) struct BootSymbols {
    pub kallsyms: SymbolList,
    /// Empty unless it is from the traced boot.
    pub modules: ModuleList,
}

impl BootSymbols {
    /// Chooses the kallsyms: the `saved` one, the running kernel's, or the cached one. `reference` is
    /// a symbol with its address in the capture, and `mapped` has the name and the address of each
    /// module there.
    pub fn find(
        saved: Option<PathBuf>,
        paths: &Arc<CodeFinder>,
        kernel: &TracedKernel,
        reference: Option<&(String, u64)>,
        mapped: &[(&str, u64)],
    ) -> Self {
        let is_traced_boot = |kallsyms: &Path| {
            reference.is_some_and(|(name, it)| address_in(paths, kallsyms, name) == Some(*it))
        };
        let running = || {
            let path = procfs().join("kallsyms");
            (reference.is_some() && kernel.is_running() && is_traced_boot(&path)).then_some(path)
        };
        let Some(path) = saved.or_else(running) else {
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

/// The kernel's first symbol, and its distance from the end of the kernel's map.
type KernelSize<'a> = (&'a str, u64);

/// The first usable kallsyms of the user's or in `kcore_dir`, and a sentence for each that is in doubt.
pub(super) fn saved_kallsyms(
    sideband: &Sideband,
    paths: &CodePaths,
    size: Option<KernelSize<'_>>,
) -> (Option<PathBuf>, Vec<String>) {
    let recorded = sideband.kcore_dir.iter().map(|folder| folder.join("kallsyms"));
    let mut notes = Vec::new();
    for path in paths.given_kallsyms().chain(recorded) {
        // Only the list of `--kallsyms` was not saved with the capture, and may be any kernel's.
        let size = size.filter(|_| paths.kallsyms.as_ref() == Some(&path));
        let name = format!("the kallsyms {}", path.display());
        match check(paths, &path, size) {
            Ok(true) => {}
            Ok(false) => notes.push(format!("{name} has no `_etext`, so it may be cut short")),
            Err(fault) => {
                notes.push(format!("{name} is not used: {fault}"));
                continue;
            }
        }
        return (Some(path), notes);
    }
    (None, notes)
}

/// Whether `kallsyms` seems whole, or why it cannot name a kernel of this `size`.
fn check(paths: &CodePaths, kallsyms: &Path, size: Option<KernelSize<'_>>) -> Result<bool, String> {
    let names = size.map_or([None; 3], |(first, _)| [first, "_etext", "_edata"].map(Some));
    let found = SymbolList::addresses_in(paths, kallsyms, names).map_err(|it| it.to_string())?;
    match (found.ok_or(NO_ADDRESSES)?, size) {
        // perf ends the kernel's map at one of these. A list that lacks either may have been filtered.
        ([Some(start), Some(text), Some(data)], Some((_, len)))
            if ![text, data].contains(&start.wrapping_add(len)) =>
        {
            Err(OTHER_KERNEL.into())
        }
        ([_, text, _], _) => Ok(size.is_none() || text.is_some()),
    }
}

fn address_in(paths: &CodePaths, kallsyms: &Path, name: &str) -> Option<u64> {
    SymbolList::addresses_in(paths, kallsyms, [Some(name)]).ok()??[0]
}

fn cached(paths: &CodePaths, kernel: &TracedKernel) -> Option<PathBuf> {
    let id = kernel.build_id.filter(|_| paths.vmlinux.is_none())?;
    Some(paths.cache_entries(id).last()?.join("kallsyms"))
}
