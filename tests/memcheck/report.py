"""Fails on any bad access or free that valgrind reported, and on any leak of ours.

Python, torch and PyO3 never free much of what they allocate at import, so a leak is ours only if
one of our frames is on the stack that allocated it, outside an import. The dynamic loader and
glibc's vector `wmemcmp` read past strings by design.
"""

import re
import sys
from xml.etree import ElementTree

OURS = re.compile(r"rtorchptr/_native|/harness\.|/deps/rust-")
READS_AHEAD = re.compile(r"ld-linux|__wmemcmp_avx2")
ALLOCATOR = re.compile(r"<?alloc::")
# Each of torch's functions builds a parser on its first call, and keeps it.
IMPORT = re.compile(
    r"_dl_|PyImport_|pyo3::pyclass::create_type_object|torch::PythonArgParser::PythonArgParser"
)


def counts(error):
    frames = [
        (frame.findtext("obj", ""), frame.findtext("fn", "")) for frame in error.iter("frame")
    ]
    if not error.findtext("kind").startswith("Leak_"):
        return not any(READS_AHEAD.search(" ".join(frame)) for frame in frames[:2])
    for library, function in frames:
        if IMPORT.match(function):
            return False
        if OURS.search(library) and not ALLOCATOR.match(function):
            return True
    return False


def main(paths):
    errors = [error for path in paths for error in ElementTree.parse(path).iter("error")]
    ours = list(filter(counts, errors))
    for error in ours:
        print(error.findtext("what") or error.findtext("xwhat/text"))
        for frame in error.iter("frame"):
            print("   ", frame.findtext("fn", "?"), "in", frame.findtext("obj", "?"))
    print(f"memcheck: {len(ours)} errors in {len(paths)} processes ({len(errors)} reports in all)")
    return bool(ours)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
