"""One run: train, evaluate, embed, select and save, episode by episode. Plain PyTorch."""
