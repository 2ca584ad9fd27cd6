"""The pretrained backbone that the networks share. Only `weights` imports without PyTorch."""
