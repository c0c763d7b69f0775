"""Saves and loads checkpoints in each way, for test_checkpoints.py. Prints the sizes."""

# It is what first imports PyTorch.
from safetensors.torch import save_file  # isort: skip

import io
import json
import os
import pickle

import torch
import torch.distributed.checkpoint as dcp
from torch import load
from torch.distributed.checkpoint.state_dict_saver import async_save

state = {"a": torch.ones(1000), "b": torch.ones(10)}
memory = io.BytesIO()
memory.write(b"header")
torch.save(state, "state.pt")
torch.serialization.save(obj=state, f=memory)
assert load("state.pt")["a"].equal(state["a"])
pickle.loads(pickle.dumps(state))
assert pickle.loads(pickle.dumps(torch.save)) is torch.save
dcp.save(state, checkpoint_id="sharded")
async_save(state, checkpoint_id="later").result()
dcp.load(state, checkpoint_id="sharded")
save_file(state, "state.safetensors")
sizes = os.path.getsize("state.pt"), memory.tell() - 6, os.path.getsize("state.safetensors")
print(json.dumps(sizes))
