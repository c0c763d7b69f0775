"""The hooks that `gpuagent --pytorch` installs in PyTorch, to record steps and collectives."""
