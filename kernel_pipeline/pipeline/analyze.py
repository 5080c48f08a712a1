"""Analyzes benchmark files, each split by model key. It needs a CU count, but no device profile."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from kernel_pipeline.common.devices import Catalog, Device
from kernel_pipeline.common.files import errors_naming
from kernel_pipeline.common.hardware import bare_arch, is_amd
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.libraries.benchmark_files import normalize_file
from kernel_pipeline.measure.local_devices import identify
from kernel_pipeline.pipeline.kernels import attached_amd_gpu
from kernel_pipeline.pipeline.output_kinds import METRICS_TABLE, PICTURE
from kernel_pipeline.report.analysis_metrics import METRICS, Analyses, analyze, metrics_text
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.files import Guard
from kernel_pipeline.runtime.model_key import safe_name
from kernel_pipeline.timings.sidecar import Sidecar, sidecar_for

_attached_gpu = cache(attached_amd_gpu)


class _LenientCatalog(Catalog):
    """Makes up a bare profile for a part that has none. It probes only for a missing CU count."""

    needs_no_clue = True
    _cus: int | None = None

    def assume(self, arch: str | None, cus: int | None, warn: Warn) -> Device:
        arch = bare_arch(arch) if arch else None
        cus = cus or self._cus
        gpu = _attached_gpu() if not cus and (not arch or is_amd(arch)) else None
        if gpu and arch in (None, gpu.arch):
            warn(f"the file gives no CU count, so that of the attached {gpu.product} is taken")
            device = identify(gpu, self).device
        elif cus and not (arch and self.with_arch(arch, cus)):
            arch = arch or "unknown"
            device = Device(name=f"{arch}-{cus}cu", arch=arch, num_cus=cus)
        elif arch:
            return super().assume(arch, cus, warn)
        else:
            raise PipelineError(
                "it does not name its device, and no AMD GPU is attached: pass --device, or --c"
            )
        return self.root.setdefault(device.name, device)


def analyze_files(
    paths: Sequence[Path],
    flags: Sidecar,
    settings: Settings,
    threshold: str,
    percent: float,
    cus: int | None,
    warn: Warn,
) -> Analyses:
    analyses: Analyses = {}
    for path in dict.fromkeys(paths):
        catalog = _LenientCatalog.load(settings)
        catalog._cus = cus
        with errors_naming(path):
            sidecar = sidecar_for(path, flags, catalog)
            table = normalize_file(path, sidecar, settings, catalog=catalog)
        for warning in table.warnings:
            warn(f"{path}: {warning}")
        for key, part in table.by_key():
            if not part.rows["is_valid"].any():
                warn(f"{path}: {key} has no valid row")
                continue
            analysis = analyze(key, catalog.named(key.device), part, threshold, percent, cus)
            analyses[str(path), str(key)] = analysis
            if lacking := [metric for metric in METRICS if analysis.rows[metric].isna().all()]:
                warn(
                    f"{path}: {key} has no {', '.join(lacking)}: they need a GEMM, convolution or"
                    " attention, a dtype, and tile_m and tile_n (see --kernel-pattern)"
                )
    if not analyses:
        raise PipelineError("there is no valid row to analyze")
    return analyses


def write_analyses(analyses: Analyses, plot: str, folder: Path, guard: Guard) -> None:
    """Writes the plots and metrics.csv. Of several files or keys, each gets a folder of plots."""
    from kernel_pipeline.report.analysis_plots import draw_plots  # matplotlib is slow to import

    stems = {file: Path(file).name.partition(".")[0] for file, _ in analyses}
    uses = Counter(stems.values())
    names = {
        file: safe_name(stem) + (f"-{number}" if uses[stem] > 1 else "")
        for number, (file, stem) in enumerate(stems.items(), 1)
    }
    text = metrics_text(analyses)
    guard.write(folder / "metrics.csv", text, METRICS_TABLE(text))
    for (file, key), analysis in analyses.items():
        place = folder if len(analyses) == 1 else folder / names[file] / key
        for name, image in draw_plots(analysis, plot).items():
            guard.write(place / name, image, PICTURE)
