//! Which plugin each thread is in, so that a crash or a hang can be blamed on it.

use std::cell::Cell;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use hwtrace_capture::text::printable;
use hwtrace_program::lock;

/// One plugin's work on one file. All calls into the plugin go through [`call`](Self::call).
#[derive(Clone)]
pub struct PluginTask(Arc<(PathBuf, String)>);

/// What one thread is doing. It has a cache line of its own, since it changes with every batch.
#[derive(Default)]
#[repr(align(128))]
struct CallSlot {
    task: Mutex<Option<PluginTask>>,
    /// How often the thread has entered or left a plugin's code, so it is odd while it is in there.
    crossings: AtomicU64,
}

static SLOTS: Mutex<Vec<Weak<CallSlot>>> = Mutex::new(Vec::new());
static ON_EXIT: OnceLock<fn(&PluginTask)> = OnceLock::new();

/// A thread's hold on its slot. `exit` drops it on each thread that calls that, whereas only the
/// first of those would run a handler of `atexit`.
struct OwnSlot(Arc<CallSlot>);

impl Drop for OwnSlot {
    fn drop(&mut self) {
        let task = lock(&self.0.task).clone().filter(|_| IS_IN_PLUGIN.get());
        ON_EXIT.get().zip(task).into_iter().for_each(|(handler, task)| handler(&task));
    }
}

thread_local! {
    /// A signal handler reads this first, since making the slot would allocate.
    static IS_IN_PLUGIN: Cell<bool> = const { Cell::new(false) };
    static SLOT: OwnSlot = {
        let (slot, mut slots) = (Arc::default(), lock(&SLOTS));
        slots.retain(|slot| slot.strong_count() > 0);
        slots.push(Arc::downgrade(&slot));
        OwnSlot(slot)
    };
}

/// Notes whether the thread is in a plugin's code, and returns whether it was.
fn cross(is_in_plugin: bool) -> bool {
    let was_in_plugin = IS_IN_PLUGIN.replace(is_in_plugin);
    SLOT.with(|OwnSlot(slot)| {
        // Only this thread writes the count, so it needs no atomic addition.
        let count = slot.crossings.load(Ordering::Relaxed);
        slot.crossings.store(count + u64::from(was_in_plugin != is_in_plugin), Ordering::Relaxed);
    });
    was_in_plugin
}

/// Runs its function when it is dropped, so also during a panic.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

fn on_side<T>(is_in_plugin: bool, work: impl FnOnce() -> T) -> T {
    let was_in_plugin = cross(is_in_plugin);
    let _restore = Finally(|| _ = cross(was_in_plugin));
    work()
}

/// Runs the host's own `work` within a plugin's call. It may wait, and is not the plugin's fault.
pub fn in_host<T>(work: impl FnOnce() -> T) -> T {
    on_side(false, work)
}

impl PluginTask {
    pub fn new(plugin: impl Display, file: &Path) -> Self {
        let name = printable(&format!("{}: plugin {plugin}", file.display())).into_owned();
        Self(Arc::new((file.to_owned(), name)))
    }

    pub fn file(&self) -> &Path {
        &self.0.0
    }

    /// The start of a message, such as `perf.data: plugin acme`. It is safe to show on a terminal.
    pub fn name(&self) -> &str {
        &self.0.1
    }

    pub fn call<T>(&self, work: impl FnOnce() -> T) -> T {
        let swap =
            |task| SLOT.with(|OwnSlot(slot)| std::mem::replace(&mut *lock(&slot.task), task));
        let mut outer = swap(Some(self.clone()));
        let _restore = Finally(|| _ = swap(outer.take()));
        on_side(true, work)
    }

    /// The task whose plugin this thread is in. It neither allocates nor blocks, so a signal handler
    /// may call it.
    pub fn of_this_thread() -> Option<Self> {
        // A watcher holds the lock only for a moment.
        let read = |OwnSlot(slot): &OwnSlot| {
            (0..1 << 20).find_map(|_| slot.task.try_lock().ok()).and_then(|task| task.clone())
        };
        IS_IN_PLUGIN.get().then(|| SLOT.try_with(read).ok()?)?
    }

    /// Sets what a thread does if a plugin calls `exit` on it, before the process ends.
    pub fn on_exit(handler: fn(&Self)) {
        _ = ON_EXIT.set(handler);
    }

    /// Each thread's call that is in a plugin's code at this moment.
    pub fn running() -> Vec<PluginCall> {
        let call = |slot: Arc<CallSlot>| {
            let (crossings, task) =
                (slot.crossings.load(Ordering::Relaxed), lock(&slot.task).clone()?);
            let id = (Arc::as_ptr(&slot).addr(), crossings);
            (crossings % 2 == 1).then_some(PluginCall { task, id })
        };
        lock(&SLOTS).iter().filter_map(Weak::upgrade).filter_map(call).collect()
    }
}

/// A thread's stay in a plugin's code.
pub struct PluginCall {
    pub task: PluginTask,
    /// It stays the same until the plugin returns or passes on a batch.
    pub id: (usize, u64),
}

/// An object of a plugin's, such as a session. Freeing it is a call into the plugin too.
pub struct PluginObject<T> {
    pub task: PluginTask,
    handle: Option<T>,
}

impl<T> PluginObject<T> {
    pub fn new<E>(task: &PluginTask, make: impl FnOnce() -> Result<T, E>) -> Result<Self, E> {
        Ok(Self { task: task.clone(), handle: Some(task.call(make)?) })
    }

    pub fn call<'s, R>(&'s self, work: impl FnOnce(&'s T) -> R) -> R {
        self.task.call(|| work(self.handle.as_ref().expect("it has not been dropped")))
    }

    pub fn call_mut<R>(&mut self, work: impl FnOnce(&mut T) -> R) -> R {
        self.task.call(|| work(self.handle.as_mut().expect("it has not been dropped")))
    }
}

impl<T> Drop for PluginObject<T> {
    fn drop(&mut self) {
        self.task.call(|| self.handle = None);
    }
}
