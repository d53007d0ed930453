"""The programs under measurement. Each server gets a fresh folder, which goes when it does."""
