"""Each notebook runs in a Jupyter kernel, shows its pictures, and prints what its text says."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).resolve().parents[1] / "notebooks").glob("*.ipynb"))
PRINTED = (
    "{'distance': 10, 'squashed': 1, 'log': 4}",
    "separated | complete",
    "mine wins with 2% or 10% outliers",
    "the same planes: True",
)


@pytest.mark.parametrize(("file", "printed"), list(zip(NOTEBOOKS, PRINTED, strict=True)))
def test_a_notebook(file, printed, tmp_path):
    notebook = nbformat.read(file, 4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert printed in "".join(output.get("text", "") for cell in cells for output in cell.outputs)
    for cell in cells:
        kinds = [kind for output in cell.outputs for kind in output.get("data", ())]
        pictures = [kind for kind in kinds if kind == "image/png" or "plotly" in kind]
        assert len(pictures) == cell.source.count("geo.plots."), cell.source
