"""What `gpuagent --pytorch` adds to PyTorch. docs/pytorch.md describes what it records."""
