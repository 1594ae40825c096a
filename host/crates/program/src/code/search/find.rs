//! Tries each candidate for a binary, and checks that a file is the one that was traced.

use std::io;
use std::path::PathBuf;

use object::{Architecture, ObjectKind};

use super::vdso;
use crate::code::elf::bytes::{Bytes, is_absent};
use crate::code::{BinaryRole, BinarySpec, Missing, MissingCause, ObjectFile};
use crate::isa::runs_on;

impl BinarySpec {
    /// The first candidate that is the wanted binary. If none is, the error says what is wrong with
    /// the first that exists.
    pub(crate) fn find(&self) -> Result<ObjectFile, Missing> {
        let is_anonymous = self.role == BinaryRole::Anonymous;
        let mut cause = if is_anonymous { MissingCause::NoFile } else { MissingCause::NotFound };
        let files = self.candidates().into_iter().map(|path| self.open(path));
        let in_kernel = std::iter::once_with(|| self.vdso_from_kernel()).flatten();
        let by_id = self.candidates_by_id().map(|path| self.open(path));
        for found in files.chain(in_kernel).chain(by_id) {
            match found {
                Ok(image) => return Ok(image),
                Err(fault) if cause == MissingCause::NotFound => cause = fault,
                Err(_) => {}
            }
        }
        Err(Missing { cause, wanted: self.build_id, fix: self.fix() })
    }

    /// A kernel patches its vdso as it boots, so copies from its memory come before vmlinux's.
    fn vdso_from_kernel(&self) -> Option<Result<ObjectFile, MissingCause>> {
        let kernel = self.kernel.as_ref().filter(|_| self.role == BinaryRole::Vdso)?;
        let fitting = |(path, bytes): (PathBuf, Bytes)| self.accept(path, Ok(bytes)).ok();
        let inside = |kernel: ObjectFile| vdso::embedded_in(&kernel).find_map(fitting);
        let saved = || inside(self.paths.open_elf(kernel.kcore.as_ref()?).ok()?);
        let running = || fitting(kernel.is_running().then(vdso::running)??);
        let built = || {
            let mut vdso = inside(self.vmlinux().find().map_err(|missing| missing.cause)?);
            vdso.iter_mut().for_each(|vdso| vdso.is_unbooted = true);
            Ok(vdso)
        };
        saved().or_else(running).map(Ok).or_else(|| built().transpose())
    }

    fn open(&self, path: PathBuf) -> Result<ObjectFile, MissingCause> {
        let bytes = self.paths.map(&path);
        self.accept(path, bytes)
    }

    /// The image in `bytes`, which were read from `path`, if it is the wanted one.
    fn accept(&self, path: PathBuf, bytes: io::Result<Bytes>) -> Result<ObjectFile, MissingCause> {
        let opened = bytes.and_then(|bytes| match self.role {
            BinaryRole::LocalRaw => Ok(ObjectFile::raw(&path, bytes)),
            BinaryRole::Module => {
                ObjectFile::parse(&path, bytes.decompressed()?, self.has_erratum_843419())
            }
            _ => ObjectFile::parse(&path, bytes, self.has_erratum_843419()),
        });
        let image = match opened {
            Ok(image) => image,
            Err(error) if is_absent(&error) => return Err(MissingCause::NotFound),
            Err(error) => return Err(MissingCause::unusable(&path, error)),
        };
        if self.role == BinaryRole::LocalRaw {
            Ok(image)
        } else if !self.can_run(image.architecture()) {
            Err(MissingCause::OtherArchitecture { path, found: image.architecture() })
        } else if self.build_id.is_some() && image.build_id() != self.build_id {
            Err(MissingCause::OtherBuild { path, found: image.build_id() })
        } else if let Some(found) = self.other_release_of(&image) {
            Err(MissingCause::OtherRelease { path, found })
        } else if self.role != BinaryRole::LocalElf && image.lacks_code() {
            Err(MissingCause::unusable(&path, "it holds only debug information"))
        } else if let Some(reason) = self.mismatch(&image) {
            Err(MissingCause::unusable(&path, reason))
        } else if self.role == BinaryRole::Module && !is_linkable(&image) {
            Err(MissingCause::unusable(&path, "it is not an AArch64 kernel module"))
        } else {
            Ok(image)
        }
    }

    fn can_run(&self, program: Architecture) -> bool {
        let Some(machine) = self.architecture else { return true };
        match self.role {
            BinaryRole::Vdso if self.build_id.is_none() => {
                runs_on(program, machine) && (program != machine) == self.is_compat_vdso()
            }
            _ => runs_on(program, machine),
        }
    }

    fn mismatch(&self, image: &ObjectFile) -> Option<&'static str> {
        // A user who passes `--symfs /` accepts a file that was merely touched or reinstalled.
        let is_at_recorded_path = self.paths.symfs.is_none() && image.path() == self.file();
        self.checks.as_ref()?.mismatch(image, is_at_recorded_path)
    }

    /// Without a build ID, only its banner tells one vmlinux from another.
    fn other_release_of(&self, image: &ObjectFile) -> Option<String> {
        let is_unchecked = self.role == BinaryRole::Kernel && self.build_id.is_none();
        self.kernel.as_ref().filter(|_| is_unchecked)?.other_release_of(image)
    }
}

fn is_linkable(module: &ObjectFile) -> bool {
    module.kind() == ObjectKind::Relocatable && module.architecture() == Architecture::Aarch64
}
