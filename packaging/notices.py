#!/usr/bin/env python3
"""Prints the licences and notices of the crates that are built into hwtrace for a target."""

import argparse
import json
import re
import subprocess
import sys
import textwrap
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

NOTICE_NAME = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)
SOURCE_SUFFIXES = {".c", ".h", ".py", ".rs"}
APACHE = Path(__file__).parent.parent / "LICENSE-APACHE"
PREAMBLE = """\
hwtrace contains these libraries, unchanged. Where one offers a choice of
licences, we take a permissive one. The source code of each is on crates.io,
under the name and version given here.
"""


@dataclass(frozen=True, order=True)
class Crate:
    name: str
    licence: str
    folder: Path


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], text=True)


def linked_crates(package: str, target: str) -> list[Crate]:
    """Other people's crates, without those that only run during the build."""
    # `cargo metadata` has each crate's folder, but only `cargo tree` knows one build's features.
    options = ["--edges=normal,no-proc-macro", "--prefix=none", "--no-dedupe"]
    linked = set(cargo("tree", f"--package={package}", f"--target={target}", *options).splitlines())
    metadata = json.loads(cargo("metadata", "--format-version=1", f"--filter-platform={target}"))
    return sorted(
        Crate(name, crate["license"], Path(crate["manifest_path"]).parent)
        for crate in metadata["packages"]
        if (name := f"{crate['name']} v{crate['version']}") in linked
    )


def notices(crate: Crate) -> list[str]:
    """The crate's texts. Those in its subfolders belong to C libraries that it carries."""
    files = [
        file
        for file in sorted(crate.folder.rglob("*"))
        if NOTICE_NAME.match(file.name) and file.is_file() and file.suffix not in SOURCE_SUFFIXES
    ]
    if not any(file.parent == crate.folder for file in files):
        # Apache's text is the same for every holder, and Zlib asks for no notice with a binary.
        choices = re.split(r" OR |/", crate.licence)
        if "Apache-2.0" in choices:
            files.append(APACHE)
        elif "Zlib" not in choices:
            sys.exit(f"{crate.name} lacks the text of its licence, {crate.licence}")
    return [file.read_text(errors="replace").strip("\n") for file in files]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", help="such as aarch64-unknown-linux-gnu")
    parser.add_argument("--package", default="hwtrace")
    arguments = parser.parse_args()
    crates = linked_crates(arguments.package, arguments.target)

    print(PREAMBLE)
    users: defaultdict[str, list[str]] = defaultdict(list)
    for crate in crates:
        print(f"  {crate.name}: {crate.licence}")
        for text in dict.fromkeys(notices(crate)):
            users[text].append(crate.name)
    for text, names in users.items():
        print("", "=" * 79, textwrap.fill(", ".join(names), 79), "=" * 79, "", text, sep="\n")


if __name__ == "__main__":
    main()
