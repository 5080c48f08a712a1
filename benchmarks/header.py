"""The exported C++ header: its size, speed, and efficiency beside the full model's.

Each fold's header is distilled from a model that never saw the fold, compiled, and run on it.
"""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from common import options, training_sets

from kernel_pipeline import Selector
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.exporting.cpp.distillation import distill
from kernel_pipeline.exporting.cpp.header import header_text
from kernel_pipeline.runtime.model_file import ModelFile, VersionInfo
from kernel_pipeline.timings.scoring import folds_of
from kernel_pipeline.training.fit import Trainer
from kernel_pipeline.training.student import fit_student
from kernel_pipeline.training.train import with_measured_pairs

MAIN = """
#include <chrono>
#include <iostream>
#include "selector.hpp"
int main() {
    std::vector<ns::Problem> problems;
    for (ns::Problem p; std::cin >> FIELDS;) problems.push_back(p);
    const char* volatile sink;
    auto start = std::chrono::steady_clock::now();
    for (int round = 0; round < 100; ++round)
        for (auto& p : problems) sink = ns::select(p);
    std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
    std::cout << taken.count() / 100 / problems.size() << "\\n";
    for (auto& p : problems) std::cout << ((sink = ns::select(p)) ? ns::select(p) : "none") << "\\n";
}
"""


def judge(shared: Path, name: str, folder: Path) -> None:
    (data,) = training_sets(shared, name)
    settings = Settings().training
    folds = folds_of(data, settings.folds)
    version = VersionInfo(name, 1, 1, None, {})
    efficiency = np.append(data.efficiency(), 0)
    (folder / "main.cpp").write_text(
        MAIN.replace("FIELDS", " >> ".join(f"p.{field}" for field in data.problems))
    )
    scores = {"header": [], "full model": []}
    costs = []
    for fold in range(settings.folds):
        known = folds != fold
        held = np.flatnonzero(folds == fold)
        seen = Trainer(data.with_pairs(known[data.problem]), settings)
        selector = Selector(ModelFile(with_measured_pairs(seen, seen.fit()["model"]), version))
        withheld = (
            np.arange(known.sum()) % 2 == 1
        )  # as an export keeps back for the header's figure
        student = distill(
            selector,
            selector.read_problems(data.problems[known]),
            selector.choose(None),
            fit_student,
            withheld,
        )
        (folder / "selector.hpp").write_text(header_text(student, version, "ns"))
        start = time.perf_counter()
        subprocess.run(
            ["c++", "-std=c++17", "-O2", "-Wall", "-Werror", "main.cpp", "-o", "main"],
            cwd=folder,
            check=True,
        )
        compiling = time.perf_counter() - start
        problems = data.problems.iloc[held]
        micros, *picks = subprocess.check_output(
            [folder / "main"], input=problems.to_csv(sep=" ", header=False, index=False), text=True
        ).split()
        costs.append(
            (
                float(micros),
                (folder / "selector.hpp").stat().st_size / 1e3,
                compiling,
                student.shortlist,
            )
        )
        for title, names in zip(
            scores, (picks, selector.rank_many(problems)["kernel"]), strict=True
        ):
            scores[title] += efficiency[data.find_pairs(held, data.find_kernels(names))].tolist()
    print(
        f"{name}, {len(folds)} problems: "
        + ", ".join(f"{title} {np.mean(values):.4f}" for title, values in scores.items()),
        "at most {:.1f} µs a pick, {:.0f} kB, {:.1f} s to compile, {:.0f} kernels scored".format(
            *np.max(costs, axis=0)
        ),
        sep="; ",
        flush=True,
    )


if __name__ == "__main__":
    arguments = options(__doc__, ["h200 GEMM", "h200 conv", "CK conv"])
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            judge(arguments.shared, name, Path(scratch))
