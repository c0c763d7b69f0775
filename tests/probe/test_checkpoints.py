"""The ranges that gpuagent --pytorch records for checkpoints."""

import json

import pytest

from harness import ROOT, run, trace
from torch_python import python

pytestmark = pytest.mark.heavy

FINDS_SAFETENSORS = "import importlib.util as util; print(bool(util.find_spec('safetensors')))"
STAND_IN = "import torch\ndef save_file(tensors, filename): open(filename, 'w').write('tensors')\n"


def test_each_way_to_save_or_load_is_one_range_with_its_bytes(tmp_path):
    if run([python(), "-c", FINDS_SAFETENSORS]).stdout.strip() != "True":
        (tmp_path / "safetensors").mkdir()
        (tmp_path / "safetensors/torch.py").write_text(STAND_IN)
    command = [python(), ROOT / "tests/programs/torch_checkpoints.py"]
    job = trace(
        tmp_path, command, env={"PYTHONPATH": tmp_path}, options=["--pytorch", "-t", "nvtx"]
    )
    in_file, in_memory, in_safetensors = json.loads(job.stdout)
    assert [
        (event["name"], event["args"].get("bytes"))
        for event in job.timeline.slices(cat="user_annotation")
        if event["name"].startswith(("torch.", "safetensors."))
    ] == [
        ("torch.save", in_file),
        ("torch.save", in_memory),
        ("torch.load", in_file),
        ("torch.distributed.checkpoint.save", None),
        ("torch.distributed.checkpoint.async_save", None),
        ("torch.distributed.checkpoint.load", None),
        ("safetensors.save_file", in_safetensors),
    ]
