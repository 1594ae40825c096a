//! A client of debuginfod, the HTTP service that gives binaries, debug files and sources by build
//! ID. It shares its settings and its cache with elfutils' client, and so with gdb and perf.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{env, fmt};

use hwtrace_capture::BuildId;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use tempfile::NamedTempFile;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

use crate::code::elf::bytes::Bytes;
use crate::code::elf::object_file::build_id_of;

/// elfutils' defaults: how long a server may be silent, and how long a miss is remembered.
const TIMEOUT_SECONDS: i64 = 90;
const MISS_SECONDS: u64 = 600;
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// What can be asked for by build ID.
#[derive(Clone, Copy)]
pub(crate) enum Artifact<'a> {
    Executable,
    DebugInfo,
    /// By the absolute path that the DWARF has.
    Source(&'a Path),
}

/// The servers that the user named, and the cache of what they have sent.
pub struct Debuginfod {
    servers: Vec<DebuginfodServer>,
    cache: PathBuf,
    timeout: Option<Duration>,
    max_size: u64,
    /// Made on first use, since that reads the system's certificates.
    agent: OnceLock<Agent>,
    tell: Box<dyn Fn(&str) + Send + Sync>,
}

struct DebuginfodServer {
    url: String,
    /// Set once it has failed to answer, so that each further file does not wait for it again.
    is_down: AtomicBool,
}

impl Debuginfod {
    /// `None` unless `DEBUGINFOD_URLS` names a server. `tell` gets a line for the user at each
    /// download and each failure, from any thread.
    pub fn from_env(tell: impl Fn(&str) + Send + Sync + 'static) -> Option<Self> {
        let urls = env::var("DEBUGINFOD_URLS").ok()?;
        // Words such as `ima:enforcing` set elfutils' policy on signatures.
        let urls = urls.split_whitespace().filter(|word| !word.starts_with("ima:"));
        let servers = Vec::from_iter(urls.map(DebuginfodServer::new));
        let positive = |name, default| {
            let value = env::var(name).ok().and_then(|text| text.parse().ok()).unwrap_or(default);
            u64::try_from(value).ok().filter(|&value| value > 0)
        };
        Some(Self {
            cache: cache_folder().filter(|_| !servers.is_empty())?,
            servers,
            timeout: positive("DEBUGINFOD_TIMEOUT", TIMEOUT_SECONDS).map(Duration::from_secs),
            max_size: positive("DEBUGINFOD_MAXSIZE", 0).unwrap_or(u64::MAX),
            agent: OnceLock::new(),
            tell: Box::new(tell),
        })
    }

    /// The path of the file in the cache, if it is there or a server has it. `owner` is the binary
    /// that it is for, as messages call it.
    pub(crate) fn fetch(&self, id: BuildId, what: Artifact<'_>, owner: &Path) -> Option<PathBuf> {
        let path = self.cache.join(id.to_string()).join(what.file_name());
        // An empty file records that no server had it.
        match path.metadata() {
            Ok(file) if file.len() > 0 => return Some(path),
            Ok(file) if file.modified().ok()?.elapsed().unwrap_or_default() < self.miss_time() => {
                return None;
            }
            _ => {}
        }
        let name = what.describe(owner);
        let mut is_unknown = true;
        for server in &self.servers {
            match self.download(server, id, what, &name, &path) {
                Ok(true) => return Some(path),
                Ok(false) => is_unknown &= !server.is_down.load(Ordering::Relaxed),
                Err(cause) => {
                    (self.tell)(&format!("cannot get {name} from {server}: {cause}"));
                    is_unknown = false;
                }
            }
        }
        if is_unknown {
            // Without this record, the next run merely asks again.
            let _ = beside(&path).and_then(|empty| Ok(empty.persist(&path)?));
        }
        None
    }

    /// Returns whether `server` had the file, which is then at `path`.
    fn download(
        &self,
        server: &DebuginfodServer,
        id: BuildId,
        what: Artifact<'_>,
        name: &str,
        path: &Path,
    ) -> io::Result<bool> {
        if server.is_down.load(Ordering::Relaxed) {
            return Ok(false);
        }
        let url = format!("{}/buildid/{id}/{}", server.url, what.url_path());
        let response = match self.agent().get(url).call() {
            Ok(response) => response,
            Err(ureq::Error::StatusCode(404)) => return Ok(false),
            Err(error) => {
                let has_answered = matches!(error, ureq::Error::StatusCode(_));
                server.is_down.fetch_or(!has_answered, Ordering::Relaxed);
                return Err(error.into_io());
            }
        };
        let too_large = || io::Error::other("it is larger than DEBUGINFOD_MAXSIZE");
        if response.body().content_length().is_some_and(|len| len > self.max_size) {
            return Err(too_large());
        }
        (self.tell)(&format!("downloading {name} from {server}"));
        let mut body = response.into_body().into_reader().take(self.max_size.saturating_add(1));
        let mut file = beside(path)?;
        if io::copy(&mut body, file.as_file_mut())? > self.max_size {
            return Err(too_large());
        }
        let is_elf = !matches!(what, Artifact::Source(_));
        if is_elf && build_id_of(&Bytes::map(file.path())?) != Some(id) {
            return Err(io::Error::other(format!("what it sent lacks the build ID {id}")));
        }
        file.persist(path)?;
        Ok(true)
    }

    fn agent(&self) -> &Agent {
        self.agent.get_or_init(|| {
            #[expect(
                deprecated,
                reason = "ring has no post-quantum key exchange, which no server requires"
            )]
            let provider = rustls::crypto::ring::default_provider();
            let tls = TlsConfig::builder()
                .root_certs(RootCerts::PlatformVerifier)
                .unversioned_rustls_crypto_provider(Arc::new(provider));
            let config = Agent::config_builder()
                .tls_config(tls.build())
                .user_agent(concat!("hwtrace/", env!("CARGO_PKG_VERSION")))
                .timeout_resolve(self.timeout)
                .timeout_connect(self.timeout)
                .timeout_per_read(self.timeout);
            config.build().into()
        })
    }

    fn miss_time(&self) -> Duration {
        let setting = fs::read_to_string(self.cache.join("cache_miss_s")).unwrap_or_default();
        Duration::from_secs(setting.trim().parse().unwrap_or(MISS_SECONDS))
    }
}

impl DebuginfodServer {
    fn new(url: &str) -> Self {
        let scheme = if url.contains("://") { "" } else { "http://" };
        Self { url: format!("{scheme}{}", url.trim_end_matches('/')), is_down: false.into() }
    }
}

/// Leaves out any user name and password.
impl fmt::Display for DebuginfodServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.url.rsplit_once('@').map_or(&self.url, |(_, rest)| rest))
    }
}

impl Artifact<'_> {
    fn url_path(self) -> String {
        match self {
            Self::Source(path) => {
                format!("source{}", percent_encode(path.as_os_str().as_bytes(), ESCAPED))
            }
            _ => self.file_name(),
        }
    }

    /// Its name in the cache. Versions of elfutils differ in how they name sources, but they all
    /// expire the files that start with `source`.
    fn file_name(self) -> String {
        match self {
            Self::Executable => "executable".into(),
            Self::DebugInfo => "debuginfo".into(),
            Self::Source(path) => format!("source-{:x}", md5::compute(path.as_os_str().as_bytes())),
        }
    }

    fn describe(self, owner: &Path) -> String {
        match self {
            Self::Executable => owner.display().to_string(),
            Self::DebugInfo => format!("the debug file of {}", owner.display()),
            Self::Source(path) => path.display().to_string(),
        }
    }
}

fn cache_folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let old = || Some(env::home_dir()?.join(".debuginfod_client_cache")).filter(|it| it.is_dir());
    let caches = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let usual = || Some(caches()?.join("debuginfod_client"));
    variable("DEBUGINFOD_CACHE_PATH").or_else(old).or_else(usual)
}

/// A new file in the folder of `path`, so that other programs never see part of a download there.
fn beside(path: &Path) -> io::Result<NamedTempFile<File>> {
    let folder = path.parent().unwrap_or(path);
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.and_then(|()| NamedTempFile::new_in(folder)).map_err(|cause| {
        io::Error::other(format!("cannot write to the cache {}: {cause}", folder.display()))
    })
}
