//! What all decodes share.

use std::sync::Arc;

use hwtrace_engine::plugin::Registry;
use hwtrace_engine::{Monitor, Silent, Tuning};
use hwtrace_program::code::{BinaryCache, Debuginfod};

// A built-in plugin is linked only if something names its crate.
use hwtrace_arm_spe as _;
use hwtrace_cs_etm as _;
use hwtrace_hisi_ptt as _;

/// The plugins, the threads, and the binaries that have been read so far.
///
/// A clone shares the plugins and the binaries. A binary is read once, so a new host is needed to
/// see one that has changed on disk since.
#[derive(Clone)]
pub struct Host {
    pub tuning: Tuning,
    /// It hears of progress, and of what cannot wait until a decode ends.
    pub monitor: Arc<dyn Monitor + Send>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) binaries: Arc<BinaryCache>,
}

impl Host {
    /// A host with the built-in plugins, that uses every core.
    pub fn new() -> Self {
        Self::with_plugins(Registry::load(&[], true).expect("there is no folder to read"))
    }

    /// A host with the plugins that [`Registry::load`] found.
    pub fn with_plugins(registry: Registry) -> Self {
        let (tuning, binaries) = Default::default();
        Self { tuning, monitor: Arc::new(Silent), registry: registry.into(), binaries }
    }

    /// Downloads the binaries, debug files and sources that are found nowhere else from the servers
    /// in `DEBUGINFOD_URLS`, if that is set. Without this call, a host never uses the network. The
    /// current `monitor` hears of each download and each failure.
    pub fn allow_debuginfod(&mut self) {
        let monitor = self.monitor.clone();
        if let Some(debuginfod) = Debuginfod::from_env(move |line| monitor.warn(line)) {
            self.binaries = BinaryCache::with_debuginfod(debuginfod).into();
        }
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }
}

impl Default for Host {
    fn default() -> Self {
        Self::new()
    }
}
