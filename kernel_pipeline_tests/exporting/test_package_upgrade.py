"""An export over a package whose runtime had other modules, and no list of them."""

import subprocess
import sys

from kernel_pipeline_tests.support import call, train_versions


def test_an_old_subpackage_hides_no_new_module(stored, tmp_path):
    stored(train_versions, 1)
    folder = tmp_path / "picker"
    assert call("export", "--format", "python", "--output", folder).code == 0
    (folder / "_runtime" / "modules.txt").unlink()
    (folder / "_runtime" / "ops").mkdir()
    (folder / "_runtime" / "ops" / "__init__.py").touch()
    assert call("export", "--format", "python", "--output", folder).code == 0
    subprocess.run([sys.executable, "-c", "from picker import selector"], cwd=tmp_path, check=True)
