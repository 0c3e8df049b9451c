"""Breaks one safety rule at a time in a copy of the project, and checks that tests notice.

Usage: mutants.py [WORD]    With a word, only the mutants whose name has it.
"""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COPY = ROOT / "target" / "mutants"


def fails(test: str) -> bool:
    """Whether the tests whose name has `test` in it fail. A mutant must compile."""
    command = ["cargo", "test", "--quiet", "--test", "suite"]
    subprocess.run([*command, "--no-run"], cwd=COPY, check=True, capture_output=True)
    return (
        subprocess.run(
            [*command, "--", test], cwd=COPY, capture_output=True, check=False
        ).returncode
        != 0
    )


def main() -> int:
    ignored = shutil.ignore_patterns(".git", "target", "node_modules")
    # Fresh times, or Cargo could take the last mutant's build for this code's.
    shutil.copytree(ROOT, COPY, ignore=ignored, copy_function=shutil.copy, dirs_exist_ok=True)
    os.environ.setdefault("CARGO_TARGET_DIR", str(ROOT / "target" / "mutants-build"))
    survivors = 0
    for name, mutant in tomllib.loads((ROOT / "tools" / "mutants.toml").read_text()).items():
        if not all(word in name for word in sys.argv[1:]):
            continue
        path = COPY / mutant["file"]
        source = path.read_text()
        if source.count(mutant["old"]) != 1:
            sys.exit(f"{name}: {mutant['file']} does not have its text exactly once")
        path.write_text(source.replace(mutant["old"], mutant["new"]))
        for test in mutant["tests"]:
            caught = fails(test)
            survivors += not caught
            print(f"{'caught' if caught else 'SURVIVED':9} {name}: {test}", flush=True)
        path.write_text(source)
    return 1 if survivors else 0


if __name__ == "__main__":
    sys.exit(main())
