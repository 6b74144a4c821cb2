"""The dry run: how a call is packed, and the process that makes it again on a stand-in for CUDA."""
