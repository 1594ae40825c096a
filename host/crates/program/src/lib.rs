//! The programs that a capture traced: their code, symbols and DWARF, and where they were in memory.
//!
//! - [`machine`] replays a capture's sideband, and says what each address held at each time.
//! - [`code`] finds the binaries on this machine and reads them.
//! - [`isa`] has all of the host's knowledge of instruction sets.
//!
//! Each of the three uses only those after it.
//!
//! ```
//! use hwtrace_capture::CaptureFile;
//! use hwtrace_plugin_api::Isa;
//! use hwtrace_program::code::CodePaths;
//! use hwtrace_program::isa::disassemble;
//! use hwtrace_program::machine::Machine;
//!
//! let capture = CaptureFile::open("../../demo/demo.data".as_ref())?;
//! let paths = CodePaths { symfs: Some("../../demo".into()), ..CodePaths::default() };
//! let machine = Machine::new(&capture.sideband, &paths, Default::default());
//!
//! let demo = machine.mappings().find(|mapping| &*mapping.name == "demo").unwrap();
//! let start = demo.image().unwrap().address_of("_start").unwrap() + demo.bias().unwrap();
//! assert_eq!(demo.symbol(start).unwrap().name, "_start");
//! assert!(demo.frames(start)[0].file.as_ref().unwrap().ends_with("demo.c"));
//! println!("{}", disassemble(Isa::A64, demo.code_at(start).unwrap(), start, 1)[0]);
//! # Ok::<(), hwtrace_capture::Error>(())
//! ```
//!
//! **Invariant:** this crate reads no trace. It opens a binary only when something asks for its code
//! or symbols, and never uses a file that contradicts the capture, such as one with another build
//! ID. It reports such a binary as [`code::Missing`], with the cause and the fix.

pub mod code;
pub mod isa;
pub mod machine;
mod sorted;
mod sync;

pub use sync::lock;
