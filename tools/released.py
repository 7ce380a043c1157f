"""Checks that what was written against the last release, or built from it, still works."""

import json
import shutil

from common import ROOT, run

RELEASED = "f21acb6"
OLD = ROOT / "target/released"
# These check the release's own docs, or run cargo on it.
ITS_OWN = "not c10_map and not docs and not rust_producer"
# One expects a tied tensor to have its target's node, where a hook saw both gradients.
# The other expects huge pages, which made a block that is barely touched take 2 MiB.
CORRECTED = "not backward_reaches_a_gradient_edge and not ask_for_huge_pages"
# These forge the arenas' first layout, or expect its account of a full arena.
LAYOUT = "not (version_is_named or false_arena or no_number_in_an_arena or says_what_holds_it)"
# These have a test device play CUDA's driver. Today's tests check the same on torch's own backend.
DRIVER = (
    "not (array_interface or pinn or capture or forked_child_gets_an_error or gpu_trace"
    " or safe_copies or read_only_device or a_bad_stream or after_a_device_error or pending_owners)"
)


def test_python() -> None:
    """The release's tests, with its own extensions beside today's package."""
    install = "uv", "pip", "install", "--quiet", "--no-build-isolation", "--no-deps"
    for extension in "tests/harness", "examples/semantic-search":
        # In our own target folder they would overwrite today's, unknown to cargo.
        run(*install, "--target", "site", extension, cwd=OLD, CARGO_TARGET_DIR=OLD / "target")
    options = "--quiet", "-n", "logical", "--ignore", "tests/python/test_demo.py"
    chosen = f"{ITS_OWN} and {CORRECTED} and {LAYOUT} and {DRIVER}"
    run("pytest", *options, "-k", chosen, cwd=OLD, PYTHONPATH=OLD / "site")


def test_rust() -> None:
    """The release's tests and examples, as a user's crate that depends on today's."""
    user = OLD / "user"
    for folder in "tests", "examples":
        shutil.copytree(OLD / folder, user / folder)
    shutil.copy(OLD / "examples/semantic-search/build.rs", user)
    shutil.copy(ROOT / "Cargo.lock", user)
    manifest = (OLD / "Cargo.toml").read_text()
    dependencies = manifest[manifest.index("[features]") : manifest.index("[lints]")]
    today = f"rtorchptr = {{ path = {json.dumps(str(ROOT))}, features = ['extension'] }}"
    (user / "Cargo.toml").write_text(
        "[workspace]\n[package]\nname = 'user'\nedition = '2024'\n[profile.dev]\ndebug = false\n"
        + dependencies.replace("[dependencies]", f"[dependencies]\n{today}")
    )
    run("cargo", "test", "--quiet", "--all-features", cwd=user, CARGO_TARGET_DIR=ROOT / "target")


if __name__ == "__main__":
    shutil.rmtree(OLD, ignore_errors=True)
    run("git", "clone", "--quiet", "--no-checkout", ROOT, OLD)
    run("git", "checkout", "--quiet", RELEASED, cwd=OLD)
    test_python()
    test_rust()
