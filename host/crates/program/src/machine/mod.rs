//! The traced machine: who ran when, and what each address held.
//!
//! [`Machine::locate`] turns a thread or CPU and a time into a [`Context`]. With that,
//! [`Machine::mapping_at`] finds the [`Mapping`] at an address, and [`Machine::region`] its code.

mod address_space;
mod boot;
mod catalog;
mod context;
mod epochs;
mod huge_pages;
mod inodes;
mod instructions;
mod interner;
mod jit;
mod kernel;
mod landing_pads;
mod locate;
mod lookup;
mod map_names;
mod mapping;
mod model;
mod module;
mod patches;
mod pokes;
mod regions;
mod resolver;
mod segment_tree;
mod tasks;
mod timeline;
mod trampoline;

pub use address_space::MappedContent;
pub use context::{Context, EpochChoice, Stretch, is_guest};
pub use epochs::Epoch;
pub use instructions::InstructionSizes;
pub use interner::{IdIndex, Interner};
pub use landing_pads::LandingPads;
pub use map_names::module_name;
pub use mapping::Mapping;
pub use model::Machine;
