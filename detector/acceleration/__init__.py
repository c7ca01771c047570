"""What keeps a GPU busy in training: CUDA graphs, compiling, and batches that fit its memory."""
