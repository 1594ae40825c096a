//! Writes Arm snapshot folders, which is how trace reaches OpenCSD's lister.

use super::{Protocol, Setup};
use crate::{Case, Elf};

const SNAPSHOT_INI: &str = "\
[snapshot]\nversion=1.0\n\
[device_list]\ndevice0=cpu.ini\ndevice1=source.ini\n\
[trace]\nmetadata=trace.ini\n";

impl Setup {
    /// Writes the case's folder `snapshot`: the first CPU, its sink's bytes, and `program`.
    pub fn snapshot(&self, case: &Case, program: &Elf, sink: &[u8]) {
        let cpu = self.cpus[0];
        let source = if self.protocol == Protocol::Ete { "ETE" } else { "ETM4" };
        let format = if self.formatted { "coresight" } else { "source_data" };
        let registers = self.registers(cpu).into_iter();
        let registers: String =
            registers.map(|(name, value)| format!("{name}={value:#x}\n")).collect();
        let (address, length) = (program.address, program.code.len());

        case.write("snapshot/snapshot.ini", SNAPSHOT_INI);
        case.write("snapshot/code.bin", &program.code);
        case.write("snapshot/trace.bin", sink);
        case.write(
            "snapshot/cpu.ini",
            format!(
                "[device]\nname=cpu\nclass=core\ntype=ARM-AA64\n\
                 [dump]\nfile=code.bin\naddress={address:#x}\nlength={length:#x}\n"
            ),
        );
        case.write(
            "snapshot/source.ini",
            format!(
                "[device]\nname=source\nclass=trace_source\ntype={source}\n[regs]\n{registers}"
            ),
        );
        case.write(
            "snapshot/trace.ini",
            format!(
                "[trace_buffers]\nbuffers=buffer\n\
                 [buffer]\nname=sink\nfile=trace.bin\nformat={format}\n\
                 [source_buffers]\nsource=sink\n\
                 [core_trace_sources]\ncpu=source\n"
            ),
        );
    }
}
