"""Run the benchmarks beside their peers, and write docs/performance.md.

python benchmarks/run.py [NAME…]

With names, only those sections are rewritten. Keep the machine quiet meanwhile.
"""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import torch

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs/performance.md"
SECTIONS = {
    "analysis": "The stochastic EnKF",
    "letkf": "The LETKF",
    "cycle": "A cycle on an uneven network",
    "som": "Self-organizing maps",
    "diffusion": "Diffusion",
    "commands": "Commands",
    "scale": "Larger inputs",
    "pruning": "Pruning",
    "reading": "Reading files",
    "gpu": "On a GPU",
}


def hardware():
    info = Path("/proc/cpuinfo")
    cpu = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return f"{torch.get_num_threads()} cores of {cpu[1] if cpu else 'a CPU'}, {gpu}"


def section(name):
    script = HERE / f"{name}.py"
    summary, _, *method = ast.get_docstring(ast.parse(script.read_text("utf-8"))).split("\n\n")
    # Torch gets huge pages, as it does under the isotach command. NumPy asks for them by itself.
    environment = {"THP_MEM_ALLOC_ENABLE": "1", **os.environ}
    tables = subprocess.check_output([sys.executable, script], text=True, env=environment)
    words = " ".join(" ".join([summary, *method]).split())
    return f"{words}\n\n{tables.strip()}\n\n`benchmarks/{name}.py`, on {hardware()}.\n"


def main(names):
    old = PAGE.read_text("utf-8") if PAGE.exists() else ""
    texts = dict(re.findall(r"^## (.*?)\n\n(.*?)\n?(?=^## |\Z)", old, re.M | re.S))
    for name in names or [k for k in SECTIONS if k != "gpu" or torch.cuda.is_available()]:
        texts[SECTIONS[name]] = section(name)
        print(texts[SECTIONS[name]], flush=True)
        parts = [f"## {k}\n\n{texts[k].strip()}\n" for k in SECTIONS.values() if k in texts]
        head = "# Performance\n\n`make benchmarks` measures all of this, and writes this page.\n"
        PAGE.write_text("\n".join([head, *parts]), "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
