//! How a library announces its plugins.
#![allow(unsafe_code)]

use std::ffi::c_void;

use abi_stable::StableAbi;
use abi_stable::type_layout::TypeLayout;

use crate::{API_VERSION, Slice, Str};

/// The name of the one symbol that a plugin library exports.
pub const ENTRY_SYMBOL: &str = "hwtrace_plugin";

/// The id of an interface with no table, which says what made the plugin's layouts. A plugin with
/// no id that starts with `layout/` has these too, and a host reads no others. Since API 1.1.
pub const LAYOUT_TAG: &str = "layout/abi_stable-0.11";

/// The type of [`hwtrace_plugin`].
pub type Entry = extern "C" fn(index: usize) -> Option<&'static Descriptor>;

/// The library's plugin number `index`, or null past the last.
#[unsafe(no_mangle)]
pub extern "C" fn hwtrace_plugin(index: usize) -> Option<&'static Descriptor> {
    registered().nth(index)
}

/// The plugins that are linked into this binary, in no fixed order.
pub fn registered() -> impl Iterator<Item = &'static Descriptor> {
    inventory::iter::<Descriptor>.into_iter()
}

/// A plugin. This layout is the same in every version of the API.
#[repr(C)]
pub struct Descriptor {
    pub name: Str<'static>,
    /// The plugin's own version, as `major.minor.patch`.
    pub version: Str<'static>,
    /// The API versions that it works with, as a Cargo requirement: `1.2` takes 1.2 and later 1.x.
    pub api_requirement: Str<'static>,
    pub interfaces: Slice<'static, Interface>,
}

inventory::collect!(Descriptor);

impl Descriptor {
    /// A plugin that works with any API of this major version: a host skips ids that it lacks.
    pub const fn new(
        name: &'static str,
        version: &'static str,
        interfaces: &'static [Interface],
    ) -> Self {
        let major = API_VERSION.split_at(env!("CARGO_PKG_VERSION_MAJOR").len()).0;
        Self {
            name: Str::new(name),
            version: Str::new(version),
            api_requirement: Str::new(major),
            interfaces: Slice::new(interfaces),
        }
    }

    /// The plugin's table of type `T`, if it has one.
    pub fn table<T: InterfaceTable>(&self) -> Result<Option<&'static T>, LayoutMismatch> {
        self.tables().next().transpose()
    }

    /// All its tables of type `T`, for an interface that a plugin may have several times.
    pub fn tables<T: InterfaceTable>(
        &self,
    ) -> impl Iterator<Item = Result<&'static T, LayoutMismatch>> {
        let is_foreign = |it: &Interface| it.id.0.starts_with(b"layout/") && it.id != LAYOUT_TAG;
        let knows_layouts = !self.interfaces.iter().any(is_foreign);
        self.interfaces.iter().filter(|interface| interface.id == T::ID).filter_map(
            move |interface| {
                let layout = if knows_layouts { interface.layout } else { std::ptr::null() };
                // SAFETY: it is null, or this abi_stable's static description of the table.
                if let Some(layout) = unsafe { layout.cast::<TypeLayout>().as_ref() } {
                    let check =
                        abi_stable::abi_stability::check_layout_compatibility(T::LAYOUT, layout);
                    if check.is_err() {
                        return Some(Err(LayoutMismatch { id: T::ID }));
                    }
                }
                // SAFETY: the id names the table's type, and libraries are never unloaded.
                unsafe { interface.table.cast::<T>().as_ref() }.map(Ok)
            },
        )
    }

    /// The name of a function that one of its tables of type `T` leaves null, as only C can. Such a
    /// table must not be used.
    pub fn null_function<T: InterfaceTable>(&self) -> Option<&'static str> {
        let is_c = |it: &&Interface| it.id == T::ID && it.layout.is_null() && !it.table.is_null();
        self.interfaces.iter().filter(is_c).find_map(|interface| {
            let mut end = 0_usize;
            let null = T::LAYOUT.get_fields()?.iter().find(|field| {
                let offset = end.next_multiple_of(field.layout().alignment());
                end = offset + field.layout().size();
                // SAFETY: the id names the table's type, whose fields are laid out as in C.
                field.is_function()
                    && unsafe { *interface.table.byte_add(offset).cast::<usize>() } == 0
            });
            Some(null?.name())
        })
    }
}

/// A plugin was built with another definition of an interface than the host's.
#[derive(Debug)]
pub struct LayoutMismatch {
    pub id: &'static str,
}

/// A table of functions. A published one never changes; a minor version adds others.
///
/// # Safety
/// `ID` must name this type and no other.
pub unsafe trait InterfaceTable: StableAbi + Sync + 'static {
    const ID: &'static str;
}

/// One thing that a plugin can do.
#[repr(C)]
pub struct Interface {
    /// Such as `decoder/1`.
    id: Str<'static>,
    table: *const c_void,
    /// abi_stable's description of the table. Null in a plugin that is not written in Rust.
    layout: *const c_void,
}

// SAFETY: both pointers are to immutable statics.
unsafe impl Sync for Interface {}

impl Interface {
    /// The interface with the id [`LAYOUT_TAG`].
    pub const fn layout_tag() -> Self {
        Self { id: Str::new(LAYOUT_TAG), table: std::ptr::null(), layout: std::ptr::null() }
    }

    pub const fn new<T: InterfaceTable>(table: &'static T) -> Self {
        Self {
            id: Str::new(T::ID),
            table: std::ptr::from_ref(table).cast(),
            layout: std::ptr::from_ref(T::LAYOUT).cast(),
        }
    }

    pub fn id(&self) -> Str<'static> {
        self.id
    }
}

/// Makes a plugin visible to the host, under the calling crate's version.
///
/// `register!("acme", Acme)` registers a [`Plugin`](crate::Plugin). Any further interfaces follow
/// as tables: `register!("acme", Acme, ImporterTable::of::<AcmeDump>())`.
/// A plugin with no decoder has only those: `register!("acme"; FormatterTable::of::<Sql>())`.
#[macro_export]
macro_rules! register {
    ($name:expr; $($table:expr),+ $(,)?) => {
        $crate::inventory::submit! {
            $crate::Descriptor::new($name, env!("CARGO_PKG_VERSION"), &const { [
                $($crate::Interface::new(&const { $table }),)+
                $crate::Interface::layout_tag(),
            ] })
        }
    };
    ($name:expr, $plugin:ty $(, $table:expr)* $(,)?) => {
        $crate::register!($name; $crate::DecoderTable::of::<$plugin>() $(, $table)*);
    };
}
